//! Serves clients within limits, and hands their requests to the daemon's task.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use fabric_core::api::{Request, Response};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};

/// Connections to one listener. A new one displaces the oldest, so stuck clients lock nobody out.
pub const MAX_CLIENTS: usize = 64;

/// For a whole exchange: the request, the daemon's work and the reply.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Call {
    pub request: Request,
    pub reply: oneshot::Sender<Response>,
}

pub fn channel() -> (mpsc::Sender<Call>, mpsc::Receiver<Call>) {
    mpsc::channel(1)
}

pub(super) async fn ask(daemon: &mpsc::Sender<Call>, request: Request) -> Response {
    let (reply, response) = oneshot::channel();
    // If the daemon has gone, this drops `reply`, which the next line reports.
    let _ = daemon.send(Call { request, reply }).await;
    response.await.unwrap_or_else(|_| Response::Error("the daemon is exiting".into()))
}

/// Runs each exchange that `accept` yields as a task, within the limits above, until dropped.
pub(super) async fn serve_clients<Accept, Exchange>(accept: impl Fn() -> Accept)
where
    Accept: Future<Output = io::Result<Exchange>>,
    Exchange: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    loop {
        let Ok(exchange) = accept().await else {
            // Out of descriptors, most likely. The client stays in the backlog.
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        oldest_first.retain(|task| !task.is_finished());
        if oldest_first.len() == MAX_CLIENTS
            && let Some(oldest) = oldest_first.pop_front()
        {
            oldest.abort();
        }
        oldest_first.push_back(tasks.spawn(tokio::time::timeout(PATIENCE, exchange)));
        // Lets a displaced client's descriptor close before the next one opens.
        tokio::task::yield_now().await;
    }
}

pub fn respond(reply: oneshot::Sender<Response>, outcome: anyhow::Result<Response>) {
    // A client that has gone needs no answer.
    let _ = reply.send(outcome.unwrap_or_else(|error| Response::Error(format!("{error:#}"))));
}
