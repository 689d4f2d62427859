use hyper::{Request, StatusCode, Uri, header};
use ostler_core::api::Env;

use super::{connect::Connector, explain};
use crate::proxy::body::Outgoing;

/// Posts once, by the proxy and roots that `network` names, and returns the answer's status. It sets no time limit.
pub async fn post(url: &Uri, network: &Env, headers: &[(&str, &str)], body: Vec<u8>) -> Result<StatusCode, String> {
    let target = [url.path(), url.query().map_or("", |_| "?"), url.query().unwrap_or_default()].concat();
    let request = Request::post(target)
        .header(header::HOST, url.authority().map_or("", |authority| authority.as_str()))
        .header(header::CONTENT_LENGTH, body.len());
    let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let request = request.body(Outgoing::Pieces([body.into()].into())).map_err(|error| explain(&error))?;
    let mut sender = Connector::new(url, network).map_err(|error| error.message)?.connect().await?;
    sender.send_request(request).await.map(|response| response.status()).map_err(|error| explain(&error))
}
