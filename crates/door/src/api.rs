//! API routes: a service of the user's, reached through the door.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::stream;
use hyper::{
    HeaderMap, Request, Response, StatusCode, Uri, Version,
    body::{Body as _, Incoming},
    header::{self, HeaderName, HeaderValue},
};
use ostler_core::{Name, config::values};
use ostler_process::Masker;
use percent_encoding::percent_decode;
use tokio_rustls::rustls;

use crate::{
    ApiRoute, Host, RefusalKind, dial,
    http::{self, BODY_SILENCE, Body, Fault},
    visit::Visit,
};

pub const PREFIX: &str = "/api/";
/// A shorter value would be found by chance in honest replies.
const SHORTEST_SECRET: usize = 8;
const NEVER_SECRET: [&str; 4] = ["accept", "accept-language", "content-type", "user-agent"];
const HOP_BY_HOP: [&str; 8] =
    ["connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "proxy-"];
/// Servers take these for the caller, the method or the path.
const OVERRIDES: [&str; 8] = [
    "ostler-",
    "forwarded",
    "x-forwarded-",
    "x-real-ip",
    "x-http-method",
    "x-method-override",
    "x-original-",
    "x-rewrite-url",
];

pub async fn forward<H: Host>(
    visit: Arc<Visit<H>>,
    alias: &Name,
    request: Request<Incoming>,
) -> Result<Response<Body>, Fault> {
    let (mut head, body) = request.into_parts();
    let path = &head.uri.path()[PREFIX.len()..];
    let (name, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let name = name.to_owned();
    let route = visit.host.api_route(&visit.caller, &name).map_err(|refusal| match refusal.kind {
        RefusalKind::Invalid | RefusalKind::UnknownSession => Fault::http(StatusCode::NOT_FOUND, refusal.message),
        _ => refusal.into(),
    })?;
    if !route.methods.iter().any(|method| method.eq_ignore_ascii_case(head.method.as_str())) {
        return Err(Fault::wrong_method(&route.methods.join(", ").to_uppercase()));
    }
    let unusable = || Fault::http(StatusCode::BAD_GATEWAY, "the route's address or headers are not valid HTTP");
    let upstream = values::base_url(&route.upstream).map_err(|_| unusable())?;
    head.uri = target(&upstream, rest, head.uri.query())
        .ok_or_else(|| Fault::http(StatusCode::BAD_REQUEST, "the path is malformed, or leaves the route"))?;
    head.version = Version::HTTP_11;

    let secrets = secrets(&route);
    let identity =
        [("ostler-caller".into(), alias.to_string()), ("ostler-caller-key".into(), visit.caller.to_string())];
    strip(&mut head.headers, |name| is_among(name, &OVERRIDES) || is_sealed(name, &route));
    for (name, value) in route.headers.iter().chain(&identity) {
        let name = HeaderName::try_from(name).map_err(|_| unusable())?;
        head.headers.insert(name, value.try_into().map_err(|_| unusable())?);
    }
    if !secrets.is_empty() {
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    let (mut head, body) = tokio::select! {
        biased;
        () = revoked(&visit, &name) => return Err(RefusalKind::Forbidden.refusal("you may no longer reach this route").into()),
        sent = dial::send(&upstream, None, Request::from_parts(head, upload(body))) => sent.map_err(unanswered)?.into_parts(),
    };

    strip(&mut head.headers, |name| is_sealed(name, &route) && !NEVER_SECRET.contains(&name));
    if let Some(location) = head.headers.get_mut(header::LOCATION) {
        *location = relocate(location, &upstream, &name).unwrap_or_else(|| location.clone());
    }
    let masker = Masker::new(&secrets);
    for value in head.headers.values_mut() {
        *value = HeaderValue::from_bytes(&masker.mask(value.as_bytes())).expect("the mask is plain text");
    }
    if !secrets.is_empty() && !body.is_end_stream() {
        if head.headers.get_all(header::CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
            let why = "the service compressed its reply unasked, so it cannot be checked for sealed headers";
            return Err(Fault::http(StatusCode::BAD_GATEWAY, why));
        }
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let mut response = Response::new(download(visit, name, body, masker));
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    Ok(response)
}

async fn revoked<H: Host>(visit: &Visit<H>, route: &str) {
    visit.until(|host, caller| (!host.may_reach(caller, route)).then_some(())).await;
}

/// Says why without the service's address.
fn unanswered(error: io::Error) -> Fault {
    if dial::cause::<hyper::Error>(&error).is_some_and(hyper::Error::is_user) {
        return Fault::http(StatusCode::REQUEST_TIMEOUT, "the request's body stalled or broke off");
    }
    let is_untrusted = matches!(dial::cause(&error), Some(rustls::Error::InvalidCertificate(_)));
    let why = if is_untrusted { "has a certificate that is not trusted" } else { "did not answer" };
    Fault::http(StatusCode::BAD_GATEWAY, format!("the service behind this route {why}"))
}

fn upload(body: Incoming) -> Body {
    if body.is_end_stream() {
        return http::whole("");
    }
    http::streamed(stream::try_unfold(body, |mut body| async {
        Ok(http::next_chunk_within(BODY_SILENCE, &mut body).await?.map(|chunk| (chunk, body)))
    }))
}

fn download<H: Host>(visit: Arc<Visit<H>>, route: String, body: Incoming, masker: Masker) -> Body {
    let start = Some((visit, route, body, masker, Vec::new()));
    http::streamed(stream::try_unfold(start, |state| async {
        let Some((visit, route, mut body, masker, mut held)) = state else { return Ok(None) };
        let chunk = tokio::select! {
            biased;
            () = revoked(&visit, &route) => return Err(io::ErrorKind::PermissionDenied.into()),
            chunk = http::next_chunk(&mut body) => chunk?,
        };
        let shown = Bytes::from(masker.mask_next(&mut held, chunk.as_deref()));
        Ok(Some((shown, chunk.map(|_| (visit, route, body, masker, held)))))
    }))
}

/// Each sealed value, and the credentials in one such as `Bearer TOKEN`.
fn secrets(route: &ApiRoute) -> Vec<String> {
    let sealed = route.headers.iter().filter(|(name, _)| !NEVER_SECRET.contains(&&*name.to_lowercase()));
    let parts = sealed.flat_map(|(_, value)| value.split([' ', ';', '=']).skip(1).chain([value.as_str()]));
    parts.filter(|part| part.len() >= SHORTEST_SECRET).map(String::from).collect()
}

fn is_among(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|&start| name == start || start != "te" && name.starts_with(start))
}

fn is_sealed(name: &str, route: &ApiRoute) -> bool {
    route.headers.iter().any(|(sealed, _)| plain(sealed) == name)
}

/// CGI and its heirs read `A_B` and `A.B` as `A-B`.
fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

/// Removes the headers that belong to one connection, and those that are `unwanted`.
fn strip(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> = listed.flat_map(|value| value.split(',')).map(|name| plain(name.trim())).collect();
    let goes = |name: String| is_among(&name, &HOP_BY_HOP) || listed.contains(&name) || unwanted(&name);
    for name in headers.keys().filter(|name| goes(plain(name.as_str()))).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn target(upstream: &Uri, rest: &str, query: Option<&str>) -> Option<Uri> {
    let base = if rest.is_empty() { upstream.path() } else { upstream.path().trim_end_matches('/') };
    let query = query.map(|query| format!("?{query}")).unwrap_or_default();
    format!("{base}{}{query}", normalise(rest)?).parse().ok()
}

/// Drops empty and `.` segments. Refuses whatever a server might read as `..`, however often it decodes.
fn normalise(path: &str) -> Option<String> {
    let decode = |path: &Vec<u8>| percent_decode(path).collect::<Vec<u8>>();
    let decoded = (0..3).fold(path.as_bytes().to_vec(), |path, _| decode(&path));
    let is_parent = |segment: &[u8]| {
        segment.strip_prefix(b"..").is_some_and(|rest| !rest.iter().take(1).any(u8::is_ascii_alphanumeric))
    };
    if decode(&decoded) != decoded
        || decoded.iter().any(u8::is_ascii_control)
        || decoded.split(|byte| b"/\\".contains(byte)).any(is_parent)
    {
        return None;
    }
    let segments = path.split('/').filter(|segment| !matches!(*segment, "" | "."));
    Some(segments.flat_map(|segment| ["/", segment]).chain(path.ends_with('/').then_some("/")).collect())
}

/// A redirect within the service, as the caller must address it.
fn relocate(location: &HeaderValue, upstream: &Uri, route: &str) -> Option<HeaderValue> {
    let location = location.to_str().ok().filter(|location| !location.starts_with("//"))?;
    let origin = format!("{}://{}", upstream.scheme()?, upstream.authority()?);
    let rest =
        location.strip_prefix(&origin).unwrap_or(location).strip_prefix(upstream.path().trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with(['/', '?'])).then(|| format!("{PREFIX}{route}{rest}").try_into().ok())?
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn no_reading_of_a_path_climbs(path in r"/(/|\.|\.\.|%2e|%2E|%252e|%2f|%5c|\\|;|a){0,7}") {
            if let Some(normal) = normalise(&path) {
                let read = normal.to_lowercase().replace("%25", "%").replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
                prop_assert!(read.split(['/', '\\']).all(|segment| segment.split(';').next() != Some("..")));
                prop_assert!(!normal.contains("//") && !normal.contains("/./"));
            } else {
                prop_assert!(path.contains(['.', '%']));
            }
        }
    }
}
