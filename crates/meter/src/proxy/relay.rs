//! Sending a call on, and passing its reply back as it arrives.

use std::sync::Arc;

use hyper::{Request, Response, StatusCode, header, http::response::Parts};
use ostler_core::documents::Outcome;
use ostler_wire::{Quality, Reader};
use tokio::sync::oneshot;

use super::{
    Failure, Lane, Meter, background,
    body::{Outgoing, Reply},
    headers,
    spool::{self, Inlet},
    tab::Tab,
    upstream::{Fault, Source},
};

pub type Answer = oneshot::Sender<Result<Response<Reply>, Failure>>;

/// Sends the head now, and returns the way to send the body.
pub fn begin_reply(meter: &Meter, mut head: Parts, answer: Answer) -> Inlet {
    headers::towards_client(&mut head.headers);
    let (inlet, outlet) = spool::new(meter.spool_folder());
    let _ = answer.send(Ok(Response::from_parts(head, Reply::spooled(outlet))));
    inlet
}

/// Relays a call that is not read for usage.
pub async fn pass(meter: Arc<Meter>, lane: Arc<Lane>, tab: Option<Tab>, request: Request<Outgoing>, answer: Answer) {
    let sent = lane.upstream.send(request).await;
    if let Some(mut tab) = tab {
        tab.record.status = sent.as_ref().ok().map(|(head, _)| head.status.as_u16());
        tab.close(if matches!(sent, Err(Fault::Unreachable(_))) { Outcome::Unreachable } else { Outcome::Unmetered });
    }
    match sent {
        Ok((head, source)) => pass_reply(&meter, &lane, head, source, answer).await,
        Err(fault) => drop(answer.send(Err(fault.into()))),
    }
}

/// A provider may quote the key in an error, and the agent must not learn it.
async fn pass_reply(meter: &Meter, lane: &Lane, mut head: Parts, mut source: Source, answer: Answer) {
    let masker = lane.upstream.key_masker().filter(|_| !head.status.is_success());
    if let Some(masker) = masker {
        source.decode(&mut head.headers);
        head.headers.remove(header::CONTENT_LENGTH);
        headers::mask(&mut head.headers, masker);
    }
    let (inlet, mut held) = (begin_reply(meter, head, answer), Vec::new());
    while !inlet.is_abandoned() {
        let Ok(chunk) = source.next().await else { return };
        let ended = chunk.is_none();
        match masker {
            None => chunk.into_iter().for_each(|chunk| inlet.push(chunk)),
            Some(masker) => inlet.push(masker.mask_next(&mut held, chunk.as_deref()).into()),
        }
        if ended {
            lane.upstream.recycle(source);
            return inlet.finish();
        }
    }
}

/// Relays a billable call, reads it to its end whatever the client does, and closes its tab.
/// The rare branches are boxed, since this future is copied for every call.
pub async fn meter(mut tab: Tab, parsed: ostler_wire::Request, request: Request<Outgoing>, answer: Answer) {
    let (meter, lane) = (tab.meter.clone(), tab.lane.clone());
    let outlives_connection = parsed.outlives_connection();
    let follow_up = parsed.background().then(|| (request.uri().clone(), request.headers().clone()));
    let (mut head, mut source) = match lane.upstream.send(request).await {
        Ok(reply) => reply,
        Err(fault) => {
            match fault {
                Fault::Unreachable(_) => tab.close_free(Outcome::Unreachable),
                Fault::Broken(_) if !outlives_connection => tab.close_unanswered(),
                // The provider may be writing the longest reply that it was allowed.
                Fault::Broken(_) | Fault::Silent(_) => tab.close(Outcome::Interrupted),
            }
            return drop(answer.send(Err(fault.into())));
        }
    };
    tab.record.status = Some(head.status.as_u16());
    if !head.status.is_success() {
        tab.close_free(Outcome::ProviderError);
        if head.status.is_redirection() {
            // A client would follow it, and so leave the meter.
            let message = format!("the provider redirected the call ({}); give Ostler its final URL", head.status);
            return drop(answer.send(Err(Failure(StatusCode::BAD_GATEWAY, message))));
        }
        return Box::pin(pass_reply(&meter, &lane, head, source, answer)).await;
    }
    source.decode(&mut head.headers);
    if let Some((uri, headers)) = follow_up {
        return Box::pin(background::follow(tab, parsed, uri, headers, source, begin_reply(&meter, head, answer)))
            .await;
    }
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let mut reader = Reader::new(&parsed, content_type.unwrap_or_default());
    if let Some(cap) = tab.record.lowered_cap {
        reader.lower_cap(cap);
    }
    drop(parsed);
    if reader.edits() {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let inlet = begin_reply(&meter, head, answer);
    let mut forward = |bytes| inlet.push(bytes);
    let outcome = loop {
        match source.next().await {
            Ok(Some(chunk)) => reader.feed(chunk, &mut forward),
            Ok(None) => break Outcome::Ok,
            Err(_) => break Outcome::Interrupted,
        }
    };
    let reading = reader.finish(&mut forward);
    if outlives_connection && reading.quality != Quality::Exact {
        tab.close(Outcome::Interrupted);
    } else {
        tab.close_read(outcome, reading);
    }
    if outcome == Outcome::Ok {
        lane.upstream.recycle(source);
        inlet.finish();
    }
}
