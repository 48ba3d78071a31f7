//! Pooled connections to providers.
//!
//! An HTTP client's pool runs each connection in a task of its own, and hands over one chunk at a
//! time. That costs a wake-up and a write for each model token. Here the task that serves the child
//! also drives the provider's connection, and dropping a [`Reply`] closes that at once.

mod connect;
mod inline;

use std::collections::HashMap;
use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::http::response::Parts;
use hyper::{HeaderMap, Method, Request};
use jangate_protocol::broker::Kind;
use tokio::time::timeout;
use url::{Origin, Position, Url};

use self::connect::{Connector, Io, Route};
use self::inline::Inline;
use crate::body::Payload;
use crate::refusal::Refusal;

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_IDLE_PER_SERVER: usize = 256;
const MAX_BUFFER_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub(crate) struct Connections {
    connector: Connector,
    /// Each with the time since which it has been idle, the newest last.
    idle: Mutex<HashMap<Origin, Vec<(Open, Instant)>>>,
}

struct Open {
    sender: SendRequest<Payload>,
    /// `None` once it has closed.
    driver: Option<Box<Connection<Box<dyn Io>, Payload>>>,
    route: Route,
}

impl Open {
    fn drive(&mut self, cx: &mut Context<'_>) {
        // Its error also reaches the request or the body.
        self.driver.take_if(|driver| Pin::new(&mut **driver).poll(cx).is_ready());
    }

    /// False if the server has closed it, or has sent something unasked.
    fn is_usable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

/// A connection that one request has.
pub(crate) struct Link {
    open: Open,
    inline: Inline,
    pool: Arc<Connections>,
    server: Origin,
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error).to_string()
}

fn unreachable(error: &(dyn Error + 'static)) -> Refusal {
    Refusal::new(Kind::Unreachable, format!("cannot be reached: {}", root_cause(error)))
}

impl Connections {
    fn idle(&self) -> MutexGuard<'_, HashMap<Origin, Vec<(Open, Instant)>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn take(
        self: &Arc<Self>,
        url: &Url,
        connect_timeout: Duration,
    ) -> Result<Link, Refusal> {
        let server = url.origin();
        let mut idle = std::iter::from_fn(|| self.idle().get_mut(&server)?.pop());
        let open = match idle.find_map(|(mut open, _)| open.is_usable().then_some(open)) {
            Some(open) => open,
            None => timeout(connect_timeout, Box::pin(self.open(url))).await.map_err(|_| {
                Refusal::new(
                    Kind::Unreachable,
                    "cannot be reached: no connection within connect_timeout",
                )
            })??,
        };
        Ok(Link { open, inline: Inline::default(), pool: self.clone(), server })
    }

    async fn open(&self, url: &Url) -> Result<Open, Refusal> {
        let (io, route) = self.connector.connect(url).await.map_err(|it| unreachable(&*it))?;
        let greeting = Builder::new().max_buf_size(MAX_BUFFER_BYTES).handshake(io);
        let (sender, driver) = greeting.await.map_err(|it| unreachable(&it))?;
        Ok(Open { sender, driver: Some(Box::new(driver)), route })
    }

    pub(crate) fn close_idle(&self) {
        self.idle().retain(|_, idle| {
            idle.retain_mut(|(open, since)| since.elapsed() < IDLE_TIMEOUT && open.is_usable());
            !idle.is_empty()
        });
    }
}

impl Link {
    pub(crate) async fn send(
        mut self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        payload: Payload,
    ) -> Result<(Parts, Reply), Refusal> {
        let (host, path) = (
            &url[Position::BeforeHost..Position::AfterPort],
            &url[Position::BeforePath..Position::AfterQuery],
        );
        let request = match &self.open.route {
            Route::Direct => Request::builder().uri(path),
            Route::ByProxy { authorization } => {
                let request = Request::builder().uri(format!("http://{host}{path}"));
                authorization
                    .iter()
                    .fold(request, |request, it| request.header(PROXY_AUTHORIZATION, it))
            }
        };
        let mut request = request
            .method(method)
            .header(HOST, host)
            .body(payload)
            .map_err(|it| unreachable(&it))?;
        request.headers_mut().extend(headers);
        let response = {
            let Self { open, inline, .. } = &mut self;
            let mut response = pin!(open.sender.send_request(request));
            poll_fn(|cx| {
                inline.poll(cx, |cx| {
                    open.drive(cx);
                    response.as_mut().poll(cx)
                })
            })
            .await
        };
        let (head, body) = response.map_err(|it| unreachable(&it))?.into_parts();
        Ok((head, Reply { body, link: Some(self) }))
    }

    fn give_back(mut self) {
        if self.open.is_usable() {
            let mut idle = self.pool.idle();
            let idle = idle.entry(self.server).or_default();
            idle.extend((idle.len() < MAX_IDLE_PER_SERVER).then(|| (self.open, Instant::now())));
        }
    }
}

/// A response's body. Its connection goes back to the pool only if it is read to the end.
pub(crate) struct Reply {
    body: Incoming,
    /// `None` after the end.
    link: Option<Link>,
}

impl Reply {
    pub(crate) fn poll_data(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, String>>> {
        let Self { body, link: Some(Link { open, inline, .. }) } = self else {
            return Poll::Ready(None);
        };
        let frame = ready!(inline.poll(cx, |cx| {
            open.drive(cx);
            Pin::new(&mut *body).poll_frame(cx)
        }));
        if frame.is_none() {
            self.link.take().into_iter().for_each(Link::give_back);
        }
        let data = |frame: hyper::body::Frame<Bytes>| frame.into_data().unwrap_or_default();
        Poll::Ready(frame.map(|frame| frame.map(data).map_err(|it| root_cause(&it))))
    }
}
