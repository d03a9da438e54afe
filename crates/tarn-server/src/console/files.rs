//! The console's files, which are compiled in, and the policy under which a browser runs them.

use std::sync::LazyLock;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tarn_table::{Error, ErrorKind};

use crate::http::{Answer, PathParts};
use crate::{hex, sha256};

/// Only its own files run. With no trusted type, no script can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($path:literal)*) => { &[$(($path, include_str!(concat!("../../console/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "icon.svg" "index.html" "main.js"
    "lib/api.js" "lib/chinese.js" "lib/csv.js" "lib/dom.js" "lib/format.js" "lib/router.js" "lib/sql.js"
    "lib/text.js"
    "pages/maintenance.js" "pages/overview.js"
    "pages/access/audit.js" "pages/access/grants.js" "pages/access/login.js" "pages/access/page.js"
    "pages/access/users.js"
    "pages/jobs/changes.js" "pages/jobs/job.js" "pages/jobs/new.js" "pages/jobs/page.js"
    "pages/jobs/quarantine.js" "pages/jobs/sources.js"
    "pages/monitoring/alerts.js" "pages/monitoring/page.js" "pages/monitoring/requests.js"
    "pages/monitoring/rules.js"
    "pages/sql/editor.js" "pages/sql/history.js" "pages/sql/page.js" "pages/sql/plan.js"
    "pages/tables/changes.js" "pages/tables/definition.js" "pages/tables/files.js" "pages/tables/history.js"
    "pages/tables/page.js" "pages/tables/table.js"
    "parts/basics.js" "parts/chart.js" "parts/dialog.js" "parts/form.js" "parts/grid.js" "parts/icons.js"
    "parts/lineage.js" "parts/list.js" "parts/live.js" "parts/preferences.js" "parts/statement.js"
    "styles/base.css" "styles/pages.css" "styles/parts.css" "styles/pictures.css"
};

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let all = String::from_iter(FILES.iter().map(|(_, text)| *text));
    format!("\"{}\"", hex(&sha256(all.as_bytes()).as_ref()[..16]))
});

/// Every page is this one, which reads its own address.
pub(super) async fn page(headers: HeaderMap) -> Answer<Response> {
    file(PathParts("index.html".into()), headers).await
}

pub(super) async fn file(PathParts(path): PathParts<String>, headers: HeaderMap) -> Answer<Response> {
    let found = FILES.iter().find(|(known, _)| *known == path);
    let (_, text) =
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("the console has no file {path}")))?;
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let own = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &VERSION),
    ];
    Ok(match headers.get(header::IF_NONE_MATCH) {
        Some(known) if *known == *VERSION => (StatusCode::NOT_MODIFIED, own).into_response(),
        _ => (own, *text).into_response(),
    })
}
