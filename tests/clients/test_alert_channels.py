"""Delivery of alerts. Alertmanager and the mail server are real; the chat services cannot be installed."""

import base64
import email.policy
import hmac
import ssl
from urllib.parse import parse_qs, urlparse

import pytest
import requests
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from alerts import call, firing, resolves
from jobs import becomes
from tools import certificate, eventually, free_port, listens, running, tool

ERROR = "SELECT last_error FROM sys.alert_channels"


def raise_alert(
    server, query="SELECT 'dw.claims' AS `table name`, '保单 <at user_id=\"all\">\r\nBcc: x' AS message"
):
    call(server, "create_alert_rule", name="r", query=query, owner="ann")


def signature(key, message):
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


def test_notices_wait_in_order_through_an_outage_and_a_crash(serve, receiver):
    server, receiver.status = serve("--log-level", "debug", variables={"KEY": "key-of-ops"}), 503
    call(
        server,
        "create_alert_channel",
        name="ops",
        type="webhook",
        url=f"{receiver.url}/t0ken",
        secret="${env:KEY}",
    )
    assert "503" in call(server, "test_alert_channel", 500, name="ops")
    raise_alert(server)
    firing(server, "r")
    call(server, "alter_alert_rule", name="r", channels="ops", enabled="false")
    becomes(server, "SELECT waiting, last_error LIKE '%503%' FROM sys.alert_channels", [[2, True]])
    assert "rule r is sent to" in call(server, "drop_alert_channel", 400, name="ops")
    shown = str(server.sql("SELECT * FROM sys.alert_channels")) + server.log.read_text()
    assert "t0ken" not in shown and "key-of-ops" not in shown
    eventually(
        lambda: (server.folder / "warehouse/_tarn/metadata.db-wal").read_bytes().count(b'"resolved"') >= 2
    )
    server.kill()
    receiver.status = 200
    server.start()
    assert [post.json["state"] for post in receiver.wait(2)] == ["firing", "resolved"]
    for post in receiver.posts:
        signed = f"{post.json['id']}.{post.headers['webhook-timestamp']}.{post.body.decode()}"
        assert post.headers["webhook-signature"] == "v1," + signature("key-of-ops", signed)
    becomes(server, "SELECT waiting, last_error FROM sys.alert_channels", [[0, None]])


def test_alertmanager_takes_an_alert_and_its_end(server, tmp_path):
    (tmp_path / "am.yml").write_text("route: {receiver: none}\nreceivers: [{name: none}]\n")
    port, home = free_port(), tool("alertmanager")
    flags = [f"--config.file={tmp_path}/am.yml", f"--storage.path={tmp_path}/am", "--cluster.listen-address="]
    with running(
        [home / "usr/bin/prometheus-alertmanager", *flags, f"--web.listen-address=127.0.0.1:{port}"], cwd=home
    ):
        url = f"http://127.0.0.1:{port}"
        call(server, "create_alert_channel", name="am", type="alertmanager", url=url)
        raise_alert(server)

        def active():
            return listens(port) and requests.get(f"{url}/api/v2/alerts", timeout=30).json()

        [alert] = eventually(active)
        assert alert["labels"] == {
            "alertname": "r",
            "severity": "warning",
            "owner": "ann",
            "table_name": "dw.claims",
        }
        assert alert["annotations"]["summary"].startswith("保单")
        call(server, "drop_alert_rule", name="r")
        resolves(server, "r")
        eventually(lambda: active() == [], 60)


@pytest.mark.parametrize("kind", ["dingtalk", "wecom", "feishu"])
def test_chat_robots_get_signed_text_and_their_refusals_count(server, receiver, kind):
    code, secret = "code" if kind == "feishu" else "errcode", None if kind == "wecom" else "SEC/1+2"
    receiver.answer = {code: 310000}
    call(
        server,
        "create_alert_channel",
        name="c",
        type=kind,
        url=f"{receiver.url}/?token=t",
        secret=secret or "",
    )
    raise_alert(
        server, "SELECT value AS id, '保单 <at user_id=\"all\">' AS message FROM generate_series(1, 100)"
    )
    assert "310000" in eventually(lambda: server.sql(ERROR)[0][0])
    receiver.answer = {code: 0}
    becomes(server, "SELECT waiting FROM sys.alert_channels", [[0]])
    body, query = receiver.posts[-1].json, parse_qs(urlparse(receiver.posts[-1].path).query)
    text = body["content"]["text"] if kind == "feishu" else body["text"]["content"]
    assert body["msg_type" if kind == "feishu" else "msgtype"] == "text" and query["token"] == ["t"]
    assert "[FIRING] r (warning, owner ann): 保单" in text and "<" not in text and len(text.encode()) <= 2048
    assert f"and {100 - text.count('[FIRING]')} more" in text
    if kind == "dingtalk":
        assert query["sign"] == [signature(secret, f"{query['timestamp'][0]}\n{secret}")]
    elif kind == "feishu":
        assert body["sign"] == signature(f"{body['timestamp']}\n{secret}", "")


def test_mail_is_sent_with_a_login_and_only_over_tls(serve, tmp_path):
    mails, context = [], ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(trusted := certificate(tmp_path), tmp_path / "key.pem")

    class Keeper:
        async def handle_RCPT(self, _server, _session, envelope, address, _options):
            envelope.rcpt_tos.append(address)
            return "550 No such user" if address == "gone@example.com" else "250 OK"

        async def handle_DATA(self, _server, _session, envelope):
            mails.append(envelope)
            return "250 OK"

    def check_login(*given):
        return AuthResult(success=tuple(given[-1]) == (b"tarn@example.com", b"pass word"), handled=False)

    local = {"hostname": "127.0.0.1", "server_hostname": "localhost"}
    plain = Controller(Keeper(), port=free_port(), **local)
    secure = Controller(
        Keeper(),
        port=free_port(),
        tls_context=context,
        authenticator=check_login,
        auth_required=True,
        **local,
    )
    server = serve(variables={"SSL_CERT_FILE": str(trusted)})
    mail = {"name": "m", "type": "email", "sender": "Tarn <tarn@example.com>", "replace": "true"}
    mail["recipients"] = "ann@example.com, bo@example.com"
    for smtp in [plain, secure]:
        smtp.start()
    try:
        call(server, "create_alert_channel", **mail, url=f"smtp://127.0.0.1:{plain.port}")
        raise_alert(server)
        assert "STARTTLS" in eventually(lambda: server.sql(ERROR)[0][0])
        url = f"smtp://tarn%40example.com@127.0.0.1:{secure.port}"
        call(server, "create_alert_channel", **mail, url=url, secret="pass word")
        [sent] = eventually(lambda: mails)
        message = email.message_from_bytes(sent.content, policy=email.policy.default)
        assert sent.rcpt_tos == ["ann@example.com", "bo@example.com"] and message["Bcc"] is None
        assert message["Subject"].startswith("Tarn [FIRING] r (warning, owner ann): 保单")
        assert "table name: dw.claims" in message.get_content()
        mail["recipients"] = "gone@example.com, ann@example.com"
        call(server, "create_alert_channel", **mail, url=f"smtp://127.0.0.1:{plain.port}?tls=off")
        call(server, "test_alert_channel", name="m")
        assert b"a test" in mails[-1].content and mails[-1].rcpt_tos == ["ann@example.com"]
        assert "not an e-mail address" in call(
            server, "create_alert_channel", 400, **mail | {"sender": "x"}, url="smtp://127.0.0.1"
        )
    finally:
        for smtp in [plain, secure]:
            smtp.stop()
