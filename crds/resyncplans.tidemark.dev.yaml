# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib api::crd`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: resyncplans.tidemark.dev
spec:
  group: tidemark.dev
  names:
    categories:
    - tidemark
    kind: ResyncPlan
    plural: resyncplans
    shortNames:
    - resync
    singular: resyncplan
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.streamRef.name
      name: Stream
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.digest
      name: Digest
      type: string
    - jsonPath: .status.counts.missingInTarget
      name: Missing
      type: integer
    - jsonPath: .status.counts.extraInTarget
      name: Stale
      type: integer
    - jsonPath: .status.counts.valueMismatch
      name: Changed
      type: integer
    - jsonPath: .status.bounds.maxUpserts
      name: Max-upserts
      type: integer
    - jsonPath: .status.bounds.maxDeletes
      name: Max-deletes
      type: integer
    - jsonPath: .status.boundsGrowth.deletesPerHour
      name: Deletes-per-hour
      type: integer
    - jsonPath: .status.progress.remaining
      name: Left
      type: integer
    - jsonPath: .spec.acceptLoss
      name: Accept-loss
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Compares a stream's source and target, and repairs the target once a person approves.
        properties:
          spec:
            description: What to repair, and a person's consent to it.
            properties:
              acceptLoss:
                description: 'Repair nothing: once approved, move the offset over the gap and leave the targets as they are. The stream shows the loss until a comparison comes out clean. Immutable.'
                type: boolean
              approval:
                description: Consent to write to the target. To stop a plan that has begun, suspend or delete it.
                properties:
                  by:
                    description: Who approves. The chart's admission policy takes only the caller's own user name.
                    maxLength: 512
                    minLength: 1
                    type: string
                  digest:
                    description: The plan's `status.digest`. Any other value does nothing.
                    maxLength: 128
                    type: string
                required:
                - digest
                type: object
              maxActions:
                description: Stop once the plan has written or deleted this many rows in all, and say how many are left. Raise or remove it to go on.
                format: int64
                minimum: 1.0
                type: integer
              maxRows:
                description: Fail, and propose nothing, if more rows differ. The plan's bounds stay within it too. Immutable.
                format: int64
                minimum: 0.0
                type: integer
              maxRowsPerSecond:
                description: Write or delete no more rows than this in a second. Comparing is not slowed. A change starts a new Job, which compares again.
                format: int64
                minimum: 1.0
                type: integer
              promote:
                description: 'Move the offset once the repair is verified. Needed only if the stream has `resync.promotion: Manual`.'
                type: boolean
              streamRef:
                description: The stream to repair, in the plan's namespace. Immutable.
                properties:
                  name:
                    description: The CdcStream's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              suspend:
                description: Stop the repair where it is, or keep it from starting. The stream's other tables stream meanwhile, and the source keeps its log from the plan's anchor.
                type: boolean
              tables:
                description: 'The tables to repair, as the stream names them. Default: those with a gap, or all if none has one. Immutable.'
                items:
                  maxLength: 512
                  minLength: 1
                  type: string
                maxItems: 1000
                type: array
                x-kubernetes-list-type: set
            required:
            - streamRef
            type: object
            x-kubernetes-validations:
            - fieldPath: .streamRef
              message: is immutable
              rule: 'has(self.streamRef) ? has(oldSelf.streamRef) && self.streamRef == oldSelf.streamRef : !has(oldSelf.streamRef)'
            - fieldPath: .tables
              message: is immutable
              rule: 'has(self.tables) ? has(oldSelf.tables) && self.tables == oldSelf.tables : !has(oldSelf.tables)'
            - fieldPath: .maxRows
              message: is immutable
              rule: 'has(self.maxRows) ? has(oldSelf.maxRows) && self.maxRows == oldSelf.maxRows : !has(oldSelf.maxRows)'
            - fieldPath: .acceptLoss
              message: is immutable
              rule: 'has(self.acceptLoss) ? has(oldSelf.acceptLoss) && self.acceptLoss == oldSelf.acceptLoss : !has(oldSelf.acceptLoss)'
          status:
            default:
              observedGeneration: -1
            description: What the comparison found, and how far the repair has come.
            properties:
              applied:
                description: What the verified repair wrote.
                properties:
                  anchor:
                    description: The source position from which the repaired tables stream after promotion.
                    type: string
                  deletes:
                    description: Rows deleted.
                    format: int64
                    minimum: 0.0
                    type: integer
                  upserts:
                    description: Rows inserted or updated.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - anchor
                - deletes
                - upserts
                type: object
              bounds:
                description: The most that the repair may write, before `boundsGrowth` is added. It stops before it would pass either.
                properties:
                  maxDeletes:
                    description: Rows deleted.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxUpserts:
                    description: Rows inserted or updated.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - maxDeletes
                - maxUpserts
                type: object
              boundsGrowth:
                description: 'What is added to the bounds as time passes. The digest covers it. Absent: the bounds are fixed.'
                properties:
                  deletesPerHour:
                    description: Added to `maxDeletes` in an hour.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxRows:
                    description: The bounds stop growing when their sum reaches this.
                    format: int64
                    minimum: 0.0
                    type: integer
                  since:
                    description: When the plan began to compare.
                    type: string
                  upsertsPerHour:
                    description: Added to `maxUpserts` in an hour.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - deletesPerHour
                - since
                - upsertsPerHour
                type: object
              boundsSummary:
                description: '`bounds` and `boundsGrowth` in words.'
                type: string
              cancelling:
                description: Why the plan is being cancelled in the sink, while that lasts.
                properties:
                  message:
                    description: What happened, and the next step.
                    type: string
                  reason:
                    description: The cause in one word.
                    type: string
                required:
                - message
                - reason
                type: object
              conditions:
                description: Ready, Reconciling, Stalled and Approved.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              counts:
                description: The rows that differed, over all tables, when the plan was made.
                properties:
                  extraInTarget:
                    description: 'Stale rows: in the target, and no longer in the source.'
                    format: int64
                    minimum: 0.0
                    type: integer
                  missingInTarget:
                    description: Rows of the source that the target lacks.
                    format: int64
                    minimum: 0.0
                    type: integer
                  valueMismatch:
                    description: Rows in both, with different values.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - extraInTarget
                - missingInTarget
                - valueMismatch
                type: object
              digest:
                description: Names this plan and its bounds. Copy it to `spec.approval.digest` to approve.
                type: string
              finishTime:
                description: When the plan became Completed, Failed or Superseded.
                format: date-time
                type: string
              gap:
                description: 'The evidence of the gap that the plan closes. Absent: it repairs drift.'
                type: string
              headroom:
                description: The stream's `resync.headroomRows` when the plan was made, or `unset`.
                type: string
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes; -1 until the operator has seen it.
                format: int64
                type: integer
              phase:
                description: How far the plan has come. Completed, Failed and Superseded are final.
                enum:
                - Planning
                - AwaitingApproval
                - Executing
                - Verifying
                - AwaitingPromotion
                - Completed
                - Failed
                - Superseded
                type: string
              progress:
                description: 'How far the repair has come: exact at the end of a stage, else as its pod last said.'
                properties:
                  applied:
                    description: Rows written or deleted under this plan.
                    format: int64
                    minimum: 0.0
                    type: integer
                  remaining:
                    description: Rows that are known to differ still.
                    format: int64
                    minimum: 0.0
                    type: integer
                  time:
                    description: When these numbers last changed.
                    format: date-time
                    type: string
                required:
                - applied
                - remaining
                - time
                type: object
              promoted:
                description: How the offset moved. Changes in between are in the target only as their net effect, or with `acceptLoss`, not at all.
                properties:
                  from:
                    description: The offset before, if there was one.
                    type: string
                  to:
                    description: The offset after.
                    type: string
                required:
                - to
                type: object
              replacesSlot:
                description: The replication slot that the repair drops and makes again.
                type: string
              retry:
                description: The current step has failed, and is tried again.
                properties:
                  cause:
                    description: Why the last attempt failed.
                    properties:
                      message:
                        description: What happened, and the next step.
                        type: string
                      reason:
                        description: The cause in one word.
                        type: string
                    required:
                    - message
                    - reason
                    type: object
                  failures:
                    description: How many times it has failed.
                    format: int64
                    minimum: 0.0
                    type: integer
                  time:
                    description: When the next attempt is due.
                    format: date-time
                    type: string
                required:
                - cause
                - failures
                - time
                type: object
              stage:
                description: The limits under which the repair runs now.
                properties:
                  complete:
                    description: The repair has reached `maxActions`, and rows are left.
                    type: boolean
                  maxActions:
                    description: As in the spec.
                    format: int64
                    minimum: 0.0
                    type: integer
                  maxRowsPerSecond:
                    description: As in the spec.
                    format: int64
                    minimum: 0.0
                    type: integer
                  number:
                    description: Goes up with each change of a limit, or of `suspended`.
                    format: int64
                    minimum: 0.0
                    type: integer
                  suspended:
                    description: As `suspend` in the spec.
                    type: boolean
                required:
                - complete
                - number
                - suspended
                type: object
              tableCount:
                description: How many tables the plan covers.
                format: int64
                minimum: 0.0
                type: integer
              tables:
                description: The tables that differ most.
                items:
                  properties:
                    extraInTarget:
                      description: 'Stale rows: in the target, and no longer in the source.'
                      format: int64
                      minimum: 0.0
                      type: integer
                    missingInTarget:
                      description: Rows of the source that the target lacks.
                      format: int64
                      minimum: 0.0
                      type: integer
                    name:
                      description: The source table.
                      type: string
                    valueMismatch:
                      description: Rows in both, with different values.
                      format: int64
                      minimum: 0.0
                      type: integer
                  required:
                  - extraInTarget
                  - missingInTarget
                  - name
                  - valueMismatch
                  type: object
                type: array
              ticket:
                description: 'Opaque: the plan as its Jobs read it. It holds no credential and no row value.'
                type: string
              views:
                description: The views that depend on the targets, each with what the plan means for it.
                items:
                  type: string
                type: array
              warnings:
                description: What to know before approving.
                items:
                  type: string
                type: array
              writeRate:
                description: The rate at which rows of the plan's tables changed in the source when the plan was made.
                properties:
                  deletesPerHour:
                    description: Rows deleted in an hour.
                    format: int64
                    minimum: 0.0
                    type: integer
                  upsertsPerHour:
                    description: Rows inserted or updated in an hour.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - deletesPerHour
                - upsertsPerHour
                type: object
            type: object
        required:
        - spec
        title: ResyncPlan
        type: object
    selectableFields:
    - jsonPath: .spec.streamRef.name
    served: true
    storage: true
    subresources:
      status: {}
