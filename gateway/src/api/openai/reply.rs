//! Sending a run's answer. The head waits for as long as a failure can still be its status.

use std::future::{pending, ready};
use std::ops::ControlFlow;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use jangate_adapters::openai::{Answer, Writer};
use jangate_adapters::run::{Failure, Record, Viewer};
use tokio::time::sleep;

use super::error::Error;
use super::start::Asked;
use crate::api::run_routes::RunRoutes;
use crate::api::streaming::{RUN_ID_HEADER, StreamKind};
use crate::runs::{Caller, Reader};

type Hold<W> = fn(&mut Answer<W>, u64, &Record) -> ControlFlow<()>;

/// Reads while `hold` goes on, for at most `patience`. Also returns what has cut that short.
async fn read<W: Writer>(
    routes: &RunRoutes,
    caller: &Caller,
    reader: &mut Reader,
    (writer, hold): (W, Hold<W>),
    patience: Option<Duration>,
) -> (Answer<W>, Option<Failure>) {
    let mut token = routes.access.watch_token(&caller.identity);
    let out_of_patience = async {
        match patience {
            Some(time) => sleep(time).await,
            None => pending().await,
        }
    };
    let stop = async {
        tokio::select! {
            refusal = token.ended() => Some(refusal.into()),
            () = out_of_patience => None,
        }
    };
    reader.fold_until(Answer::new(writer), hold, stop).await
}

/// For a caller who waits for the run.
pub(super) async fn when_ready<W: Writer>(
    routes: &RunRoutes,
    caller: &Caller,
    mut reader: Reader,
    asked: Asked,
    writer: W,
) -> Response {
    let (hold, patience): (Hold<W>, _) = match asked.is_streamed {
        true => {
            (Answer::hold_until_content, Some(routes.streamer.config.get().server.ping_interval))
        }
        false => (Answer::hold_to_the_end, None),
    };
    let (answer, cut) = read(routes, caller, &mut reader, (writer, hold), patience).await;
    let run_id = reader.run_id().to_owned();
    if let Some(mut error) = answer.error(cut.as_ref()) {
        error.may_retry &= !asked.has_key;
        // Nobody can ask for a run that has no reply yet, so one that was cut short is stopped.
        if answer.is_over() {
            reader.close();
        }
        if let Some(name) = asked.retry_name.filter(|_| error.may_retry && answer.is_over()) {
            routes.runs.forget_name(&name, &run_id).await;
        }
        return ([(RUN_ID_HEADER, run_id)], Error(error)).into_response();
    }
    if asked.is_streamed {
        return stream(routes, caller, reader, answer);
    }
    reader.close();
    whole(routes, caller, &run_id, answer).await
}

/// For a run that goes on without its caller, who needs its id at once.
pub(super) async fn stream_at_once<W: Writer>(
    routes: &RunRoutes,
    caller: &Caller,
    mut reader: Reader,
    writer: W,
    is_queued: bool,
) -> Response {
    let patience =
        if is_queued { Duration::ZERO } else { routes.streamer.config.get().server.ping_interval };
    // Whatever cuts this short ends the stream too, with its error.
    let (answer, _) =
        read(routes, caller, &mut reader, (writer, Answer::hold_one), Some(patience)).await;
    stream(routes, caller, reader, answer)
}

fn stream<W: Writer>(
    routes: &RunRoutes,
    caller: &Caller,
    reader: Reader,
    mut answer: Answer<W>,
) -> Response {
    let start = Bytes::from(answer.take_held());
    if answer.is_over() {
        let content_type = StreamKind::Events.content_type_and_filler().0;
        let headers =
            [(CONTENT_TYPE, content_type.into()), (RUN_ID_HEADER, reader.run_id().to_owned())];
        reader.close();
        return (headers, start).into_response();
    }
    let rest =
        routes.streamer.respond(&caller.identity, StreamKind::Events, reader, Box::new(answer));
    rest.map(|rest| {
        Body::from_stream(stream::once(ready(Ok(start))).chain(rest.into_data_stream()))
    })
}

pub(super) async fn whole<W: Writer>(
    routes: &RunRoutes,
    caller: &Caller,
    run_id: &str,
    answer: Answer<W>,
) -> Response {
    let queue = routes.quota.work_queue(&caller.identity.owner);
    let body = queue.run(answer.held_bytes(), move || answer.whole()).await;
    ([(CONTENT_TYPE, "application/json"), (RUN_ID_HEADER, run_id)], body).into_response()
}
