//! The worker and the Jobs as Kubernetes objects. A stream's author chooses no image or identity.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{Options, Settings, names};
use crate::api::pod::{
    ASSIGNMENT_VARIABLE, Assignment, CrewName, JOB_VARIABLE, READY_PATH, Task, WORKER_PORT,
};
use crate::api::stream::CdcStreamSpec;
use crate::api::{CdcStream, SecretKey, annotations, short_hash};
use crate::config::{Secret, Side};
use crate::endpoint::SECRETS_VARIABLE;
use crate::error::{Error, Result};

pub const CONTAINER: &str = "tidemark";
pub const WORKER: &str = "worker";
pub const PROBE: &str = "probe";
pub const VERIFY: &str = "verify";
pub const EXECUTE: &str = "execute";
/// The Jobs that take the sink's fence or drop the slot: one at a time, and never beside the worker.
pub const EXCLUSIVE: [&str; 4] = [EXECUTE, "promote", "cancel", "cleanup"];

/// Linux allows one variable 128 KiB. The rest is for the task.
const SPEC_BYTES_LIMIT: usize = 120 * 1024;
const PROBE_TIME_LIMIT_SECONDS: u32 = 180;
const SECRETS_FOLDER: &str = "/etc/tidemark";

pub fn task_name(task: &Task) -> &'static str {
    match task {
        Task::Work => WORKER,
        Task::Probe { .. } => PROBE,
        Task::Plan { .. } => "plan",
        Task::Execute { .. } => EXECUTE,
        Task::Promote { .. } => "promote",
        Task::Cancel { .. } => "cancel",
        Task::Cleanup => "cleanup",
        Task::Verify => VERIFY,
        Task::Inspect => "inspect",
        Task::Shard { .. } => "shard",
    }
}

/// By the name of the task that leads them.
pub fn crew_of(task: &str) -> Option<CrewName> {
    match task {
        EXECUTE => Some(CrewName::Writers),
        "plan" => Some(CrewName::Planners),
        VERIFY => Some(CrewName::Verifiers),
        _ => None,
    }
}

/// Fails for a stream that no pod could be given.
pub fn check(stream: &CdcStream) -> Result<()> {
    stream.config()?;
    let bytes = json!(stream.spec).to_string().len();
    if bytes > SPEC_BYTES_LIMIT {
        let message = format!("The spec has {bytes} bytes, and a pod takes {SPEC_BYTES_LIMIT}");
        return Err(Error::refused("SpecTooLarge", message, "Split its tables over two streams."));
    }
    Ok(())
}

pub fn worker(stream: &CdcStream, settings: &Settings, replicas: i32) -> Deployment {
    let mut template = pod(stream, settings, &Task::Work);
    let container = &mut template["spec"]["containers"][0];
    container["ports"] = json!([{"name": "status", "containerPort": WORKER_PORT}]);
    container["readinessProbe"] = json!({
        "httpGet": {"path": READY_PATH, "port": "status"},
        "periodSeconds": 2,
        "timeoutSeconds": 3,
        "failureThreshold": 2,
    });
    let metadata = stamp(&mut template, stream, settings, &names::worker(stream));
    typed(json!({
        "metadata": metadata,
        "spec": {
            "replicas": replicas,
            "strategy": {"type": "Recreate"},
            "revisionHistoryLimit": 0,
            // A first copy may take days, and the pod is not ready until it ends.
            "progressDeadlineSeconds": i32::MAX,
            "selector": {"matchLabels": {
                names::STREAM: names::label_value(stream),
                names::TASK: WORKER,
            }},
            "template": template,
        },
    }))
}

pub fn job(stream: &CdcStream, settings: &Settings, name: &str, task: &Task) -> Job {
    let mut template = pod(stream, settings, task);
    template["spec"]["restartPolicy"] = "Never".into();
    let shards = stream.spec.parallelism();
    if shards > 1 && crew_of(task_name(task)).is_some() {
        template["metadata"]["annotations"][names::SHARDS] = shards.to_string().into();
        let uid = json!({"fieldPath": "metadata.labels['batch.kubernetes.io/controller-uid']"});
        let variables =
            template["spec"]["containers"][0]["env"].as_array_mut().expect("it has some");
        variables.push(json!({"name": JOB_VARIABLE, "valueFrom": {"fieldRef": uid}}));
    }
    let metadata = stamp(&mut template, stream, settings, name);
    let time_limit =
        matches!(task, Task::Probe { .. } | Task::Inspect).then_some(PROBE_TIME_LIMIT_SECONDS);
    typed(json!({
        "metadata": metadata,
        // The operator retries with a new Job, so that each failure shows in a condition.
        "spec": {"backoffLimit": 0, "activeDeadlineSeconds": time_limit, "template": template},
    }))
}

/// An Indexed Job of `count` pods, each of which starts again by itself until its work is done.
pub fn shards(
    stream: &CdcStream,
    settings: &Settings,
    leader: &impl Resource,
    (crew, engagement): (CrewName, String),
    count: usize,
) -> Job {
    // A pod's host name is its Job's name and its index, so this one has no dots.
    let name = names::job(stream, "shard", &engagement).replace('.', "-");
    let mut template = pod(stream, settings, &Task::Shard { crew, engagement });
    template["spec"]["restartPolicy"] = "OnFailure".into();
    template["metadata"]["annotations"][names::LEADER] = leader.name_any().into();
    let metadata = stamp(&mut template, stream, settings, &name);
    typed(json!({
        "metadata": metadata,
        "spec": {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": count,
            "backoffLimit": i32::MAX,
            "template": template,
        },
    }))
}

/// Marks the pod with its revision, and returns the metadata of the object that runs it.
fn stamp(template: &mut Value, stream: &CdcStream, settings: &Settings, name: &str) -> Value {
    let Options { pod_labels, pod_annotations, .. } = &settings.options;
    let revision =
        short_hash(&json!([stream.uid(), template, pod_labels, pod_annotations]).to_string(), 16);
    template["metadata"]["annotations"][names::REVISION] = revision.into();
    let mut metadata = template["metadata"].clone();
    metadata["name"] = name.into();
    metadata["namespace"] = stream.namespace().into();
    metadata["ownerReferences"] = json!(Vec::from_iter(stream.controller_owner_ref(&())));
    // Only the pod takes the installer's marks: one by which Argo CD tracks would get its parent pruned.
    for (kind, marks) in [("labels", pod_labels), ("annotations", pod_annotations)] {
        for (key, value) in marks {
            template["metadata"][kind][key] = value.as_str().into();
        }
    }
    metadata
}

fn pod(stream: &CdcStream, settings: &Settings, task: &Task) -> Value {
    // The kubelet expands $(NAME) in a value, and turns $$ into $.
    let assignment = json!(assignment(stream, settings, task)).to_string().replace('$', "$$");
    let mut variables = vec![json!({"name": ASSIGNMENT_VARIABLE, "value": assignment})];
    let mut files = Vec::new();
    // A guard's pods never open its target.
    let other = if stream.spec.external.is_some() { Side::Offsets } else { Side::Sink };
    for side in [Side::Source, other] {
        for (part, secret) in stream.spec.connection(side).into_iter().flat_map(|it| it.secrets()) {
            let name = side.variable(part);
            if matches!(part, Secret::Url | Secret::Username | Secret::Password) {
                // A missing Secret holds the pod back only through this, and its status then says so.
                variables.push(json!({"name": name, "valueFrom": {"secretKeyRef": secret}}));
                if *task == Task::Work {
                    files.push(file(secret, &name));
                }
                continue;
            }
            // Optional, or a missing Secret would hold the pod back with nothing in its status.
            // This way the pod starts, and reports a missing file whose path names the Secret.
            let path = format!("{}/{}/{}", name.to_lowercase(), secret.name, secret.key);
            variables.push(json!({"name": name, "value": format!("{SECRETS_FOLDER}/{path}")}));
            files.push(file(secret, &path));
        }
    }
    if *task == Task::Work {
        variables.push(json!({"name": SECRETS_VARIABLE, "value": SECRETS_FOLDER}));
    }
    let mut volumes = vec![json!({"name": "tmp", "emptyDir": {}})];
    let mut mounts = vec![json!({"name": "tmp", "mountPath": "/tmp"})];
    if !files.is_empty() {
        volumes.push(json!({"name": "secrets", "projected": {"sources": files}}));
        mounts.push(json!({"name": "secrets", "mountPath": SECRETS_FOLDER, "readOnly": true}));
    }

    let (options, pods) = (&settings.options, &stream.spec.pods);
    let pull_secrets = options.image_pull_secrets.iter().map(|name| json!({"name": name}));
    json!({
        "metadata": {
            "labels": {
                "app.kubernetes.io/name": "tidemark",
                "app.kubernetes.io/managed-by": names::MANAGER,
                names::STREAM: names::label_value(stream),
                names::TASK: task_name(task),
            },
            "annotations": {names::STREAM: stream.name_any()},
        },
        "spec": {
            "serviceAccountName": options.pod_service_account,
            "automountServiceAccountToken": false,
            "imagePullSecrets": Vec::from_iter(pull_secrets),
            "nodeSelector": pods.node_selector,
            "tolerations": pods.tolerations,
            // A Service named tidemark-source would otherwise set variables beside ours.
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": volumes,
            "containers": [{
                "name": CONTAINER,
                "image": options.image,
                "imagePullPolicy": options.image_pull_policy,
                "args": ["pod"],
                "env": variables,
                "resources": pods.resources.as_ref().map_or(json!(options.pod_resources), |own| json!(own)),
                "volumeMounts": mounts,
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        },
    })
}

/// Unlike a variable, the kubelet keeps it up to date.
fn file(secret: &SecretKey, path: &str) -> Value {
    let items = json!([{"key": secret.key, "path": path}]);
    json!({"secret": {"name": secret.name, "optional": true, "items": items}})
}

fn assignment(stream: &CdcStream, settings: &Settings, task: &Task) -> Assignment {
    let mut spec = CdcStreamSpec { pods: Default::default(), ..stream.spec.clone() };
    spec.resync.headroom_rows = stream.get_headroom_rows();
    if *task == Task::Work {
        // A worker reads none of these, so a change to them must not restart it.
        spec = CdcStreamSpec {
            retention: Default::default(),
            resync: Default::default(),
            verify: None,
            deletion_policy: Default::default(),
            suspend: false,
            ..spec
        };
    }
    let mut bare = CdcStream::new(&stream.name_any(), spec);
    bare.metadata.namespace = stream.namespace();
    Assignment {
        stream: json!(bare),
        owner: settings.owner.clone(),
        take_over: names::annotation(stream, annotations::TAKE_OVER) == Some("true"),
        task: task.clone(),
    }
}

fn typed<K: serde::de::DeserializeOwned>(object: Value) -> K {
    serde_json::from_value(object).expect("the object is written to its type")
}
