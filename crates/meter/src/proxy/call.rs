//! One request, from its arrival to the moment that it is let through or refused.

use std::sync::Arc;

use hyper::{Request, Response, StatusCode, body::Incoming, header};
use ostler_core::{
    ErrorKind,
    budget::Amount,
    documents::Outcome,
    text::excerpt,
    usage::{MAX_COUNT, Tokens},
};
use ostler_wire::{Endpoint, Format};
use tokio::sync::oneshot;

use super::{
    Failure, Lane, Meter,
    body::{self, Outgoing, Reply},
    headers, relay,
    tab::Tab,
};
use crate::{
    admission::{Bid, Refusal},
    pricing::Pricing,
};

/// A call that cannot have this much output is not worth its input.
const USEFUL_OUTPUT: u64 = 256;
/// The output assumed of an uncapped call to a model whose limit is not known.
const UNKNOWN_OUTPUT: u64 = 128_000;
/// The highest cap put on such a call. Any model accepts it.
const SAFE_CAP: u64 = 4096;
/// The input assumed behind a reference to a stored response, file or tool.
const UNSEEN_INPUT: u64 = 400_000;
/// Larger requests are read off the thread that serves everyone else.
const LARGE_REQUEST: usize = 1 << 20;

pub async fn forward(
    meter: Arc<Meter>,
    lane: Arc<Lane>,
    path: &str,
    request: Request<Incoming>,
) -> Result<Response<Reply>, Failure> {
    let (mut head, body) = request.into_parts();
    if head.headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Err(Failure(StatusCode::UPGRADE_REQUIRED, "WebSockets are not metered; use HTTP".into()));
    }
    let endpoint = ostler_wire::classify(head.method.as_str(), path);
    if let Err(failure) = headers::towards_provider(&mut head, path, &lane.upstream) {
        body::discard(body).await;
        return Err(failure);
    }
    let (answer, answered) = oneshot::channel();
    // From here a task of its own carries the call, so that it ends and is charged even if the client leaves.
    match endpoint {
        Endpoint::Free => {
            let request = Request::from_parts(head, Outgoing::Streamed(body));
            tokio::spawn(relay::pass(meter, lane, None, request, answer));
        }
        Endpoint::Unmetered => {
            let tab = match admit_unmetered(Tab::new(meter.clone(), lane.clone(), path, ""), path) {
                Ok(tab) => tab,
                Err(failure) => {
                    body::discard(body).await;
                    return Err(failure);
                }
            };
            let request = Request::from_parts(head, Outgoing::Streamed(body));
            tokio::spawn(relay::pass(meter, lane, Some(tab), request, answer));
        }
        Endpoint::Metered(format) => {
            let parsed = parse(format, path, body::collect(body, &mut head.headers).await?).await?;
            let tab = Tab::new(meter, lane.clone(), path, parsed.model()).pass_gate(parsed.model())?;
            let tab = admit(tab, &parsed).await?;
            let pieces = parsed.body(tab.record.lowered_cap, lane.upstream.host());
            head.headers.insert(header::CONTENT_LENGTH, pieces.iter().map(|piece| piece.len()).sum::<usize>().into());
            head.headers.insert(header::ACCEPT_ENCODING, header::HeaderValue::from_static("identity"));
            let request = Request::from_parts(head, Outgoing::Pieces(pieces.into()));
            tokio::spawn(Box::pin(relay::meter(tab, parsed, request, answer)));
        }
    }
    answered.await.unwrap_or_else(|_| Err(Failure(StatusCode::BAD_GATEWAY, "the call was dropped".into())))
}

fn admit_unmetered(tab: Tab, path: &str) -> Result<Tab, Failure> {
    let mut tab = tab.pass_gate("")?;
    let standing = tab.lane.account.standing();
    if tab.lane.account.is_held() && !standing.terms.allowed_unmetered.iter().any(|allowed| allows(allowed, path)) {
        tab.lane.setbacks.lock().unmeterable += 1;
        let advice = "add the path to metering.allow_unmetered to let it through uncounted";
        return Err(tab.refuse(
            StatusCode::PAYMENT_REQUIRED,
            format!("{} cannot be metered under a hard budget; {advice}", excerpt(path)),
        ));
    }
    if let Some(breach) = standing.barred_by() {
        return Err(refusal(tab, Refusal::Exhausted(breach)));
    }
    tab.record.outcome = Outcome::Unmetered;
    tab.open().map(|()| tab)
}

/// `allowed` names the end of a path, or with a final `*` the start of that end.
fn allows(allowed: &str, path: &str) -> bool {
    let allowed = format!("/{}", allowed.trim_matches('/'));
    allowed.strip_suffix('*').map_or(path.trim_end_matches('/').ends_with(&allowed), |start| path.contains(start))
}

async fn parse(format: Format, path: &str, body: bytes::Bytes) -> Result<ostler_wire::Request, Failure> {
    let unreadable =
        |why: &dyn std::fmt::Display| Failure(StatusCode::BAD_REQUEST, format!("cannot meter this request: {why}"));
    let parsed = if body.len() < LARGE_REQUEST {
        ostler_wire::Request::parse(format, path, body)
    } else {
        let path = path.to_owned();
        let parsing = tokio::task::spawn_blocking(move || ostler_wire::Request::parse(format, &path, body));
        parsing.await.map_err(|error| unreadable(&error))?
    };
    parsed.map_err(|error| unreadable(&error))
}

async fn admit(mut tab: Tab, request: &ostler_wire::Request) -> Result<Tab, Failure> {
    let lane = tab.lane.clone();
    let pricing = Pricing::find(lane.account.terms().rates, request.model(), lane.upstream.host());
    let input = request.input_estimate();
    let all_choices = |cap: u64| cap.saturating_mul(request.choices()).min(MAX_COUNT);
    let cost = |input: u64, cap: u64| Amount {
        tokens: input + all_choices(cap),
        nanos: pricing.as_ref().map_or(0, |pricing| pricing.worst_case(request, input, all_choices(cap))),
    };
    let known_output = request.output_cap().or_else(|| ostler_wire::output_limit(request.model()));
    let (output, highest) = known_output.map_or((UNKNOWN_OUTPUT, SAFE_CAP), |known| (known, known));
    let bid = Bid {
        cost: |cap| cost(input, cap),
        output,
        caps: if request.takes_cap() { (highest.min(USEFUL_OUTPUT), highest) } else { (output, output) },
        unseen: if request.refers_to_input() { cost(UNSEEN_INPUT, 0) } else { Amount::default() },
        priced: pricing.is_some(),
    };
    let grant = match lane.account.admit(lane.run, &bid).await {
        Ok(grant) => grant,
        Err(why) => return Err(refusal(tab, why)),
    };
    let cap = grant.lowered_cap.unwrap_or(highest);
    tab.record.tokens = Tokens { input, output: all_choices(cap), ..Tokens::default() };
    tab.record.nanos = pricing.is_some().then(|| cost(input, cap).nanos);
    (tab.record.outcome, tab.record.estimated) = (Outcome::Lost, true);
    (tab.record.day, tab.record.lowered_cap, tab.record.pool) = (grant.day, grant.lowered_cap, grant.pool);
    tab.pricing = pricing.clone();
    tab.open()?;
    tab.grant = Some(grant);
    Ok(tab)
}

fn refusal(tab: Tab, why: Refusal) -> Failure {
    match why {
        Refusal::Exhausted(breach) => {
            tab.lane.setbacks.lock().curtailed += 1;
            tab.close_refused(StatusCode::PAYMENT_REQUIRED, format!("the budget refuses this call: {breach}"))
        }
        Refusal::RunOver => Failure(StatusCode::NOT_FOUND, "the run has ended".into()),
        Refusal::Hindered(why) => {
            tab.lane.setbacks.lock().unmeterable += 1;
            // Clients try again after a 503, and a node that is cut off may have a slice by then.
            let lasts = why.kind == ErrorKind::NotFound;
            tab.refuse(
                if lasts { StatusCode::PAYMENT_REQUIRED } else { StatusCode::SERVICE_UNAVAILABLE },
                why.to_string(),
            )
        }
        Refusal::Unpriced(limit) => {
            tab.lane.setbacks.lock().unpriced += 1;
            let message = format!(
                "the model '{}' has no known price, so {limit} cannot be held; set cost.rate.input and cost.rate.output",
                tab.record.model
            );
            tab.refuse(StatusCode::PAYMENT_REQUIRED, message)
        }
    }
}
