//! E-mail over SMTP. It is encrypted unless the URL says `?tls=off`.

use std::fmt::Write;
use std::time::Duration;

use lettre::address::Envelope;
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use percent_encoding::percent_decode_str;
use tarn_table::{Error, Result};

use super::channel::Address;
use super::chat::headline;
use super::{Alert, AlertState, Channel};
use crate::time_text;

fn envelope(channel: &Channel) -> Result<MessageBuilder> {
    let mailbox = |text: &String| {
        text.parse::<Mailbox>().map_err(|_| Error::invalid(format!("'{text}' is not an e-mail address")))
    };
    let sender = channel.sender.as_ref().filter(|_| !channel.recipients.is_empty());
    let sender = sender.ok_or_else(|| Error::invalid("e-mail needs a sender and recipients"))?;
    channel
        .recipients
        .iter()
        .try_fold(Message::builder().from(mailbox(sender)?), |message, text| Ok(message.to(mailbox(text)?)))
}

pub(super) fn check(channel: &Channel, address: &Address) -> Result<()> {
    let url = &address.url;
    if url.query().is_some_and(|query| query != "tls=off" || url.scheme() == "smtps") {
        return Err(Error::invalid("its url can only end in ?tls=off, and only with smtp://")
            .with_help("smtp:// uses STARTTLS, and smtps:// uses TLS from the start"));
    }
    if url.username().is_empty() != (address.secret.is_none() && url.password().is_none()) {
        return Err(Error::invalid("a login needs a user in the url, and a password as the secret"));
    }
    envelope(channel).map(drop)
}

fn message(channel: &Channel, alerts: &[&Alert]) -> std::result::Result<Message, Box<dyn std::error::Error>> {
    let firing = alerts.iter().filter(|alert| alert.state == AlertState::Firing).count();
    let subject = match alerts {
        [alert] => format!("Tarn {}", headline(alert)),
        _ => format!("Tarn: {firing} alerts firing, {} resolved", alerts.len() - firing),
    };
    let mut body = String::new();
    for alert in alerts {
        writeln!(body, "{}", headline(alert))?;
        let times = [("fired", alert.fired_millis), ("resolved", alert.resolved_millis)];
        alert.labels.iter().try_for_each(|(name, value)| writeln!(body, "  {name}: {value}"))?;
        times.iter().try_for_each(|(name, time)| {
            time.map_or(Ok(()), |time| writeln!(body, "  {name}: {}", time_text(time)))
        })?;
        writeln!(body)?;
    }
    let headers = envelope(channel)?.subject(&subject[..subject.floor_char_boundary(200)]).message_id(None);
    Ok(headers.header(ContentType::TEXT_PLAIN).body(body)?)
}

pub(super) async fn send(
    channel: &Channel,
    Address { url, secret, .. }: &Address,
    alerts: &[&Alert],
) -> std::result::Result<(), String> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let parameters = || TlsParameters::new(host.into()).map_err(|cause| cause.to_string());
    let (tls, port) = match (url.scheme(), url.query()) {
        ("smtps", _) => (Tls::Wrapper(parameters()?), 465),
        (_, None) => (Tls::Required(parameters()?), 587),
        _ => (Tls::None, 25),
    };
    let mut transport = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host)
        .port(url.port().unwrap_or(port))
        .tls(tls);
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    if let Some(password) = secret.clone().or(url.password().map(decoded)) {
        transport = transport.credentials(Credentials::new(decoded(url.username()), password));
    }
    let (transport, message) =
        (transport.build::<Tokio1Executor>(), message(channel, alerts).map_err(|cause| cause.to_string())?);
    let (envelope, bytes) = (message.envelope(), message.formatted());
    let sending = async {
        let refusal = match transport.send_raw(envelope, &bytes).await {
            Err(refusal) if refusal.is_permanent() && envelope.to().len() > 1 => refusal,
            outcome => return outcome.map(drop),
        };
        // One mailbox that is gone must not keep the mail from the others.
        let mut has_arrived = false;
        for alone in
            envelope.to().iter().flat_map(|to| Envelope::new(envelope.from().cloned(), vec![to.clone()]))
        {
            match transport.send_raw(&alone, &bytes).await {
                Err(failure) if !failure.is_permanent() => return Err(failure),
                outcome => has_arrived |= outcome.is_ok(),
            }
        }
        if !has_arrived {
            return Err(refusal);
        }
        tracing::warn!(channel = channel.name, "a recipient of alerts is refused: {refusal}");
        Ok(())
    };
    let sent = tokio::time::timeout(Duration::from_secs(60), sending).await;
    sent.map_err(|_| "the mail server does not answer")?.map_err(|cause| cause.to_string())
}
