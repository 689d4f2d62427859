//! The page's files, embedded as they are.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};

macro_rules! embed {
    ($($name:literal)+) => { &[$(($name, include_str!(concat!("page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = embed! {
    "index.html" "icon.svg" "base.css" "controls.css" "parts.css" "fleet.css" "agent.css" "spend.css"
    "main.js" "api.js" "store.js" "dom.js" "format.js" "parts.js" "limits.js" "verbs.js"
    "fleet.js" "pools.js" "spend.js" "chart.js" "agent.js" "logs.js" "chat.js" "records.js" "config.js"
};

pub fn file(path: &str) -> Option<Response> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let &(name, content) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(([(header::CONTENT_TYPE, kind)], content).into_response())
}

/// A document that leads to `link`, which holds nothing that HTML would need escaped.
pub fn redirect(link: &str) -> String {
    format!(r#"<!doctype html><meta http-equiv="refresh" content="0;url={link}"><a href="{link}">Open Ostler</a>"#)
}
