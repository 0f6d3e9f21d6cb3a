//! A data pod: does the operator's assignment, and answers as [`crate::api::pod`] lays down.

use std::sync::Arc;

use hyper::StatusCode;
use tokio::sync::watch;

use super::termination_message::fitted;
use super::{until_stopped, until_stopped_between_writes};
use crate::api::manifest;
use crate::api::pod::{
    ASSIGNMENT_VARIABLE, Assignment, JOB_VARIABLE, Outcome, READY_PATH, STATUS_PATH, Task,
    WORKER_PORT, WorkerState, WorkerStatus,
};
use crate::drivers::Drivers;
use crate::endpoint::secrets_change;
use crate::engine::{Owner, Pipeline, Shards};
use crate::error::{Class, Error, Result};
use crate::guard::Guard;
use crate::serve::{empty, serve};
use crate::tasks::Background;

const TERMINATION_LOG: &str = "/dev/termination-log";

pub async fn run() -> Result<u8> {
    let bad = |cause: String| {
        Error::refused(
            "BadAssignment",
            format!("{ASSIGNMENT_VARIABLE} {cause}"),
            "Only the operator starts `tidemark pod`; both must be of one release",
        )
    };
    let text = std::env::var(ASSIGNMENT_VARIABLE).map_err(|_| bad("is not set".to_owned()))?;
    let Assignment { stream, owner, take_over, task } =
        serde_json::from_str(&text).map_err(|error| bad(format!("cannot be read: {error}")))?;
    let config = manifest::parse(&stream.to_string(), None)?.config()?;
    let owner = Owner { name: owner, take_over };
    let mut pipeline = Pipeline::new(config, Arc::new(Drivers), owner);
    pipeline.shards = Shards::InPods(std::env::var(JOB_VARIABLE).ok());
    if let Task::Shard { crew, engagement } = &task {
        let index = std::env::var("JOB_COMPLETION_INDEX").ok().and_then(|index| index.parse().ok());
        let index = index.ok_or_else(|| bad("is for a pod of an Indexed Job".to_owned()))?;
        let crew = crew.record(engagement);
        let served = until_stopped(pipeline.serve_as_shard(&crew, engagement, index)).await;
        // Only a pod that fails is started again.
        return served.map_or(Ok(2), |served| served.map(|()| 0));
    }
    if task == Task::Work {
        return until_stopped(work(&pipeline)).await.unwrap_or(Ok(0));
    }
    let outcome = until_stopped_between_writes(&pipeline, perform(&pipeline, task))
        .await
        .unwrap_or_else(|| Err(Error::transient("Interrupted", "The pod was told to stop")));
    match &outcome {
        Ok(done) => tracing::info!(result = %serde_json::json!(done), "done"),
        Err(error) => tracing::error!(reason = error.reason, "{error}"),
    }
    let code =
        if outcome.as_ref().is_err_and(|error| error.class == Class::Transient) { 2 } else { 0 };
    std::fs::write(TERMINATION_LOG, fitted(outcome)).map_err(|error| {
        Error::transient("ResultLost", format!("{TERMINATION_LOG} cannot be written: {error}"))
    })?;
    Ok(code)
}

async fn work(pipeline: &Pipeline) -> Result<u8> {
    let (status, latest) = watch::channel(WorkerStatus::default());
    let _server = serve_status(latest).await?;
    loop {
        tokio::select! {
            // It reads the files before the work does, and so misses no change.
            biased;
            () = secrets_change() => tracing::info!("a Secret has changed; connecting again"),
            result = pipeline.work(&status) => return result.map(|()| 0),
        }
    }
}

async fn perform(pipeline: &Pipeline, task: Task) -> Outcome {
    if let Some(guard) = Guard::of(&pipeline.config) {
        return guard.perform(task).await;
    }
    let status = pipeline.repair_status.subscribe();
    let _server = match task {
        Task::Execute { .. } => Some(serve_status(status).await?),
        _ => None,
    };
    pipeline.perform(task).await
}

async fn serve_status(status: watch::Receiver<WorkerStatus>) -> Result<Background<()>> {
    let answer = move |path: &str| {
        let status = status.borrow();
        match path {
            STATUS_PATH => {
                (StatusCode::OK, "application/json", serde_json::json!(*status).to_string())
            }
            READY_PATH if status.state == WorkerState::Streaming && status.gap.is_none() => {
                empty(StatusCode::OK)
            }
            READY_PATH => empty(StatusCode::SERVICE_UNAVAILABLE),
            _ => empty(StatusCode::NOT_FOUND),
        }
    };
    serve(WORKER_PORT, answer).await
}
