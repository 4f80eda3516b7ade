//! Relays a job's questions to a client on protocol 2026-07-28. Such a client cannot be sent requests, so
//! questions and answers go through the store.

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::json;
use tokio::sync::mpsc;
use toolsift_protocol::{
    client::JobQuestion,
    wire::{self, Payload},
};
use toolsift_store::{Run, RunKind, RunState};
use toolsift_util::limits;

use super::Jobs;
use crate::runs::RunLease;

impl Jobs {
    /// Stores each question of `job` as a child run, and passes the client's answer back to the asker. This
    /// future never completes.
    pub(super) async fn relay(&self, job: &Run, mut asked: mpsc::UnboundedReceiver<JobQuestion>) {
        let mut open = FuturesUnordered::new();
        let mut new = Vec::new();
        loop {
            tokio::select! {
                1.. = asked.recv_many(&mut new, limits::TASK_QUESTIONS) => {}
                Some(()) = open.next() => continue,
                else => std::future::pending().await,
            }
            let questions: Vec<_> = new.iter_mut().map(|question| as_run(job, question)).collect();
            // If the store is down, the questions are dropped, which gives each asker an error.
            let leases = self.runs.start(questions).await.unwrap_or_default();
            open.extend(leases.into_iter().zip(new.drain(..)).map(pass_answer_back));
            self.changed.send_replace(());
        }
    }
}

fn as_run(job: &Run, question: &mut JobQuestion) -> Run {
    // These fields only have meaning on the connection to the older-protocol server that asked the question.
    question.params.shift_remove("elicitationId");
    wire::take_meta(&mut question.params, wire::tasks::RELATED);
    Run {
        parent: job.id.clone(),
        state: RunState::Waiting,
        result: json!({"method": question.method, "params": question.params}).to_string(),
        ..Run::new(RunKind::Question, toolsift_store::new_id(), job.owner.clone(), job.id.clone())
    }
}

async fn pass_answer_back((lease, mut question): (RunLease, JobQuestion)) {
    let answered = tokio::select! {
        () = question.reply.closed() => None,
        answered = lease.wait_to_leave(RunState::Waiting) => answered,
    };
    if let Some(answered) = answered.filter(|answered| answered.state == RunState::Done) {
        let _ = question.reply.send(Payload::parse(&answered.result).map_err(wire::invalid_params));
    }
}
