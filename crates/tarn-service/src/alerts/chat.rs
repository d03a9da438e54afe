//! The group robots of DingTalk, WeCom and Feishu. Each answers 200 to a message that it refuses, with a code in the body.

use serde_json::{Value, json};

use super::Alert;
use super::channel::Address;
use crate::WebClient;
use crate::webhook::hmac_base64;

pub(super) const KINDS: [&str; 3] = ["dingtalk", "wecom", "feishu"];
/// WeCom takes 2,048, and the others more.
const MOST_BYTES: usize = 1950;

/// In one line.
pub(super) fn headline(alert: &Alert) -> String {
    let owner = alert.owner.as_ref().map(|owner| format!(", owner {owner}")).unwrap_or_default();
    let state = alert.state.name().to_uppercase();
    format!("[{state}] {} ({}{owner}): {}", alert.rule, alert.severity, alert.message)
        .replace(char::is_control, " ")
}

fn text(alerts: &[&Alert]) -> String {
    // DingTalk can ask for a keyword in each message, and this is one.
    let mut text = String::from("Tarn");
    let mut alerts = alerts.to_vec();
    alerts.sort_by_key(|alert| (alert.severity != "critical", alert.severity == "info"));
    for (shown, alert) in alerts.iter().enumerate() {
        // Angle brackets would mention people.
        let line = headline(alert).replace('<', "＜");
        if shown > 0 && text.len() + line.len() >= MOST_BYTES {
            return format!("{text}\nand {} more, which sys.alerts lists", alerts.len() - shown);
        }
        text.extend(["\n", &line[..line.floor_char_boundary(MOST_BYTES)]]);
    }
    text
}

pub(super) async fn send(
    kind: &str,
    client: &mut WebClient,
    address: &Address,
    alerts: &[&Alert],
    now_millis: i64,
) -> Result<(), String> {
    let (mut url, text) = (address.url.clone(), text(alerts));
    let mut body = match kind {
        "feishu" => json!({"msg_type": "text", "content": {"text": text}}),
        _ => json!({"msgtype": "text", "text": {"content": text}}),
    };
    match &address.secret {
        Some(secret) if kind == "feishu" => {
            let seconds = (now_millis / 1000).to_string();
            body["sign"] = hmac_base64(format!("{seconds}\n{secret}").as_bytes(), "").into();
            body["timestamp"] = seconds.into();
        }
        Some(secret) => {
            let signature = hmac_base64(secret.as_bytes(), &format!("{now_millis}\n{secret}"));
            url.query_pairs_mut()
                .append_pair("timestamp", &now_millis.to_string())
                .append_pair("sign", &signature);
        }
        None => {}
    }
    let answer: Value =
        serde_json::from_slice(&client.post(url.as_str(), body.to_string()).await?).unwrap_or_default();
    let field = |names: &[&str]| names.iter().find_map(|name| answer.get(name));
    match field(&["errcode", "code", "StatusCode"]) {
        Some(code) if *code == 0 || *code == "0" => Ok(()),
        Some(code) => {
            let cause = field(&["errmsg", "msg"]).and_then(Value::as_str).unwrap_or_default();
            Err(format!("{kind} refused it with code {code}: {}", &cause[..cause.floor_char_boundary(300)]))
        }
        None => Err(format!("the answer is not that of a {kind} robot")),
    }
}
