# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib api::crd`.
{{- if .Values.crds.install }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: cdcstreams.tidemark.dev
spec:
  group: tidemark.dev
  names:
    categories:
    - tidemark
    kind: CdcStream
    plural: cdcstreams
    shortNames:
    - cdc
    singular: cdcstream
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.lag
      name: Lag
      type: string
    - jsonPath: .status.retention.level
      name: Retention
      type: string
    - jsonPath: .status.retention.timeToLoss
      name: Time-to-loss
      type: string
    - jsonPath: .status.probe.time
      name: Probed
      type: date
    - jsonPath: .status.resyncPlan
      name: Plan
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.committedOffset
      name: Offset
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Streams tables from a source database to a sink, and stops when history is lost.
        properties:
          spec:
            description: What to stream, from where and to where.
            properties:
              deletionPolicy:
                default: Retain
                description: What deleting the stream does to its slot and publication. `Retain` keeps them, and the slot goes on holding WAL; `Delete` drops them. Neither drops target data.
                enum:
                - Retain
                - Delete
                type: string
              external:
                description: 'In place of `sink`: another tool runs the stream, and Tidemark only watches it. Set exactly one of `slot`, `kafkaConnect`, `redis` and `query`, which say where that tool keeps its offset.'
                properties:
                  acknowledgedGap:
                    description: A gap stays reported after the tool has moved over it. Once its target is repaired, put the gap's id here.
                    maxLength: 64
                    type: string
                  kafkaConnect:
                    description: A Debezium connector's offset, from the REST API of Kafka Connect 3.5 or later.
                    properties:
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      connector:
                        description: The connector's name.
                        maxLength: 512
                        minLength: 1
                        type: string
                      partition:
                        additionalProperties:
                          type: string
                        description: 'Among several offsets, the one whose partition has these values, such as `database: shop`.'
                        type: object
                      pauseOnGap:
                        description: Stop the connector on a gap, so that it cannot move its offset over it. Tidemark never resumes it.
                        type: boolean
                    required:
                    - connector
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                  query:
                    description: The offset is the answer to a query, in PostgreSQL, MySQL, SQL Server, Oracle or Spanner.
                    properties:
                      connection:
                        description: 'Default: the source''s.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      sql:
                        description: 'One SELECT that gives one value: Debezium''s JSON, or an offset as the source prints it.'
                        maxLength: 8192
                        minLength: 1
                        type: string
                    required:
                    - sql
                    type: object
                  redis:
                    description: The hash of offsets that Redis Data Integration or Debezium Server keeps.
                    properties:
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      key:
                        description: 'The hash. Default: `metadata:debezium:offsets`.'
                        maxLength: 512
                        minLength: 1
                        type: string
                      partition:
                        additionalProperties:
                          type: string
                        description: 'Among several offsets, the one whose partition has these values, such as `server: rdi`.'
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                  slot:
                    description: 'The offset is the position of `source.postgres.slot`, or of `source.snowflake.streams`. Write it as `slot: {}`.'
                    type: object
                  target:
                    description: 'Where the tool writes, for `tidemark compare`: `postgres` or `redis`. It is only read.'
                    properties:
                      clickhouse:
                        description: ClickHouse, over HTTP or HTTPS.
                        properties:
                          cluster:
                            description: Makes the tables replicated, on this cluster of one shard.
                            maxLength: 256
                            minLength: 1
                            type: string
                          connection:
                            description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                            properties:
                              passwordRef:
                                description: The password for `url`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: A Secret key that holds the whole URL, password included.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              tls:
                                description: A private CA and a client certificate, for either form.
                                properties:
                                  ca:
                                    description: The CA that must have signed the server's certificate.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  cert:
                                    description: The client's certificate. Needs `key`.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  key:
                                    description: The client's private key. Needs `cert`.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: set both cert and key, or neither
                                  rule: has(self.cert) == has(self.key)
                              url:
                                description: The URL, without a password.
                                maxLength: 4096
                                minLength: 1
                                type: string
                              usernameRef:
                                description: The user name for `url`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: 'set exactly one of: secretKeyRef, url'
                              rule: has(self.secretKeyRef) != has(self.url)
                            - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                              rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                            - fieldPath: .url
                              message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                              rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                          logRetention:
                            description: 'How long each `<target>_cdc` log keeps a change, such as `30d`. Current rows never expire. Default: for ever.'
                            maxLength: 32
                            pattern: ^([0-9]{1,9}[smhd])+$
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .connection
                          message: is required
                          rule: has(self.connection)
                        - fieldPath: .logRetention
                          message: must be at least 1s; leave it out to keep the log for ever
                          rule: '!has(self.logRetention) || self.logRetention.matches(''[1-9]'')'
                      postgres:
                        description: PostgreSQL.
                        properties:
                          connection:
                            description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                            properties:
                              passwordRef:
                                description: The password for `url`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: A Secret key that holds the whole URL, password included.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              tls:
                                description: A private CA and a client certificate, for either form.
                                properties:
                                  ca:
                                    description: The CA that must have signed the server's certificate.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  cert:
                                    description: The client's certificate. Needs `key`.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  key:
                                    description: The client's private key. Needs `cert`.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: set both cert and key, or neither
                                  rule: has(self.cert) == has(self.key)
                              url:
                                description: The URL, without a password.
                                maxLength: 4096
                                minLength: 1
                                type: string
                              usernameRef:
                                description: The user name for `url`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: 'set exactly one of: secretKeyRef, url'
                              rule: has(self.secretKeyRef) != has(self.url)
                            - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                              rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                            - fieldPath: .url
                              message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                              rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .connection
                          message: is required
                          rule: has(self.connection)
                      redis:
                        description: Redis or Valkey, alone or as a cluster.
                        properties:
                          connection:
                            description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                            properties:
                              passwordRef:
                                description: The password for `url`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              secretKeyRef:
                                description: A Secret key that holds the whole URL, password included.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              tls:
                                description: A private CA and a client certificate, for either form.
                                properties:
                                  ca:
                                    description: The CA that must have signed the server's certificate.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  cert:
                                    description: The client's certificate. Needs `key`.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                  key:
                                    description: The client's private key. Needs `cert`.
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: set both cert and key, or neither
                                  rule: has(self.cert) == has(self.key)
                              url:
                                description: The URL, without a password.
                                maxLength: 4096
                                minLength: 1
                                type: string
                              usernameRef:
                                description: The user name for `url`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: 'set exactly one of: secretKeyRef, url'
                              rule: has(self.secretKeyRef) != has(self.url)
                            - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                              rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                            - fieldPath: .url
                              message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                              rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                          prefix:
                            description: Goes before every key, Tidemark's own too, such as `shop:`. Braces must form one hash tag, which keeps the stream in one slot of a cluster. Immutable.
                            maxLength: 256
                            pattern: ^[^{}]*(\{[^{}]+\}[^{}]*)?$
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .connection
                          message: is required
                          rule: has(self.connection)
                        - fieldPath: .prefix
                          message: is immutable
                          rule: 'has(self.prefix) ? has(oldSelf.prefix) && self.prefix == oldSelf.prefix : !has(oldSelf.prefix)'
                    type: object
                    x-kubernetes-validations:
                    - message: 'set exactly one of: clickhouse, postgres, redis'
                      rule: '[has(self.clickhouse), has(self.postgres), has(self.redis)].exists_one(it, it)'
                type: object
                x-kubernetes-validations:
                - message: 'set exactly one of: slot, kafkaConnect, redis, query'
                  rule: '[has(self.slot), has(self.kafkaConnect), has(self.redis), has(self.query)].exists_one(it, it)'
                - fieldPath: .target
                  message: must be postgres or redis
                  rule: '!has(self.target) || !has(self.target.clickhouse)'
              parallelism:
                description: 'How many shards share a first copy, a comparison or a repair, each with a range of keys. In a cluster they are the pods of an Indexed Job, and must all fit at once. The default is 1: no shards.'
                format: int64
                maximum: 32.0
                minimum: 1.0
                type: integer
              pods:
                description: The stream's worker and Jobs. A change restarts the worker. Their image, service account, labels and annotations are the installer's to choose.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: The labels that a node must have.
                    type: object
                  resources:
                    description: As in a container. It replaces the chart's `dataPods.resources` as a whole.
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[0-9]{1,18}([.][0-9]{1,9})?([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        description: 'Such as `{memory: 256Mi}`.'
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[0-9]{1,18}([.][0-9]{1,9})?([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        description: 'Such as `{cpu: 500m, memory: 128Mi}`.'
                        type: object
                    type: object
                  tolerations:
                    description: The taints that a node may have.
                    items:
                      description: As in a pod.
                      properties:
                        effect:
                          description: '`NoSchedule`, `PreferNoSchedule` or `NoExecute`. Default: any.'
                          pattern: ^(NoSchedule|PreferNoSchedule|NoExecute)?$
                          type: string
                        key:
                          description: 'The taint''s key. Default: any, which takes the operator `Exists`.'
                          type: string
                        operator:
                          description: '`Equal`, the default, or `Exists`.'
                          pattern: ^(Equal|Exists)?$
                          type: string
                        tolerationSeconds:
                          description: 'How long a pod stays on a node with a `NoExecute` taint. Default: for ever.'
                          format: int64
                          minimum: 0.0
                          type: integer
                        value:
                          description: The taint's value, for `Equal`.
                          type: string
                      type: object
                    maxItems: 64
                    type: array
                type: object
              resync:
                default:
                  promotion: AfterVerification
                description: How this stream's ResyncPlans behave.
                properties:
                  headroomRows:
                    description: 'Fixes a plan''s bounds: it may write this many rows more than it found, or 10% more if that is greater. Absent: the bounds grow with the write rate that the plan measures. A change replaces the plans that await approval.'
                    format: int64
                    maximum: 1000000000000.0
                    minimum: 0.0
                    type: integer
                  promotion:
                    default: AfterVerification
                    description: 'When the offset moves after a verified repair: at once (`AfterVerification`), or when the plan''s `spec.promote` is set (`Manual`).'
                    enum:
                    - AfterVerification
                    - Manual
                    type: string
                  sampleWindow:
                    description: 'The least time over which a plan measures the write rate. Default: `5s`. Set it above the period of an application that writes in batches.'
                    maxLength: 32
                    pattern: ^([0-9]{1,9}[smhd])+$
                    type: string
                type: object
              retention:
                default:
                  catchUp: 2h
                  longestOutage: 8h
                  probeInterval: 5m
                  safetyMargin: 2h
                description: How often to look at the source's history, and how long it must last. The stream is `at_risk` when its time to loss is below `longestOutage + catchUp + safetyMargin`.
                properties:
                  catchUp:
                    default: 2h
                    description: The time that it needs to catch up after that outage.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}[smhd])+$
                    type: string
                  giveUpSlotAt:
                    description: 'Drop the slot once it holds this much WAL, to save the source''s disk. That is a gap, and takes a resync. Default: never.'
                    maxLength: 16
                    pattern: ^[1-9][0-9]{0,6}[KMGT]i?B?$
                    type: string
                  longestOutage:
                    default: 8h
                    description: The longest time for which the stream may be down.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}[smhd])+$
                    type: string
                  probeInterval:
                    default: 5m
                    description: 'The time between probes, such as `30s`, `5m` or `1h30m`. Units: s, m, h, d. They come sooner as loss nears.'
                    maxLength: 32
                    pattern: ^([0-9]{1,9}[smhd])+$
                    type: string
                  safetyMargin:
                    default: 2h
                    description: Time to spare on top of both.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}[smhd])+$
                    type: string
                  walBudget:
                    description: 'The stream is `at_risk` once the source keeps this much WAL for it, such as `50Gi`. Default: `10Gi` if nothing limits that WAL, else none.'
                    maxLength: 16
                    pattern: ^[1-9][0-9]{0,6}[KMGT]i?B?$
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .probeInterval
                  message: must be at least 1s
                  rule: self.probeInterval.matches('[1-9]')
              sink:
                description: The database to write. It also keeps the stream's offset. Set exactly one.
                properties:
                  clickhouse:
                    description: ClickHouse, over HTTP or HTTPS.
                    properties:
                      cluster:
                        description: Makes the tables replicated, on this cluster of one shard.
                        maxLength: 256
                        minLength: 1
                        type: string
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      logRetention:
                        description: 'How long each `<target>_cdc` log keeps a change, such as `30d`. Current rows never expire. Default: for ever.'
                        maxLength: 32
                        pattern: ^([0-9]{1,9}[smhd])+$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                    - fieldPath: .logRetention
                      message: must be at least 1s; leave it out to keep the log for ever
                      rule: '!has(self.logRetention) || self.logRetention.matches(''[1-9]'')'
                  postgres:
                    description: PostgreSQL.
                    properties:
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                  redis:
                    description: Redis or Valkey, alone or as a cluster.
                    properties:
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      prefix:
                        description: Goes before every key, Tidemark's own too, such as `shop:`. Braces must form one hash tag, which keeps the stream in one slot of a cluster. Immutable.
                        maxLength: 256
                        pattern: ^[^{}]*(\{[^{}]+\}[^{}]*)?$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                    - fieldPath: .prefix
                      message: is immutable
                      rule: 'has(self.prefix) ? has(oldSelf.prefix) && self.prefix == oldSelf.prefix : !has(oldSelf.prefix)'
                type: object
                x-kubernetes-validations:
                - message: 'set exactly one of: clickhouse, postgres, redis'
                  rule: '[has(self.clickhouse), has(self.postgres), has(self.redis)].exists_one(it, it)'
              source:
                description: The database to read. Set exactly one.
                properties:
                  mongodb:
                    description: A MongoDB replica set or sharded cluster, read by change stream.
                    properties:
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      fullDocument:
                        description: Where the document of an update comes from. `Lookup`, the default, reads it as it is by then, which may be newer. `PostImage` gives it as the update left it; each collection must keep post-images.
                        enum:
                        - Lookup
                        - PostImage
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                  mysql:
                    description: MySQL or MariaDB, read from the binary log.
                    properties:
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                  oracle:
                    description: Oracle, for `external` only.
                    properties:
                      archiveRetention:
                        description: How long archived logs are kept, such as `2d`, for the forecast. A shorter time at which logs have been seen to go counts instead.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}[smhd])+$
                        type: string
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      outboundServer:
                        description: The XStream outbound server that the other tool reads. Leave it out for LogMiner.
                        maxLength: 128
                        minLength: 1
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                  postgres:
                    description: PostgreSQL, read by logical replication.
                    properties:
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      publication:
                        description: 'The publication. Default: derived from the stream''s id. Immutable.'
                        maxLength: 63
                        minLength: 1
                        type: string
                      slot:
                        description: 'The replication slot: lower-case letters, digits and `_`. Default: derived from the stream''s id. Immutable.'
                        maxLength: 63
                        pattern: ^[a-z0-9_]+$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                    - fieldPath: .slot
                      message: is immutable
                      rule: 'has(self.slot) ? has(oldSelf.slot) && self.slot == oldSelf.slot : !has(oldSelf.slot)'
                    - fieldPath: .publication
                      message: is immutable
                      rule: 'has(self.publication) ? has(oldSelf.publication) && self.publication == oldSelf.publication : !has(oldSelf.publication)'
                  snowflake:
                    description: Snowflake, for `external` only. The connection's password is a private key or a token.
                    properties:
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      streams:
                        additionalProperties:
                          type: string
                        description: The other tool's stream on each table, by the table's name in `tables`. With `external.slot` these streams are the offset.
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                  spanner:
                    description: Spanner, for `external` only. The connection's password is a service account's key or an access token.
                    properties:
                      changeStream:
                        description: The change stream that the other tool reads.
                        maxLength: 128
                        pattern: ^[A-Za-z][A-Za-z0-9_]*$
                        type: string
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                    required:
                    - changeStream
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                  sqlserver:
                    description: SQL Server. Its connection is an ADO.NET or JDBC string.
                    properties:
                      cdcRetention:
                        description: 'How long the cleanup job keeps changes, such as `3d`, for the forecast. Default: asked of the job if the login is in db_owner, else 3d.'
                        maxLength: 32
                        pattern: ^([0-9]{1,9}[smhd])+$
                        type: string
                      connection:
                        description: 'How to reach a database: either `secretKeyRef`, or `url` with `usernameRef` and `passwordRef`.'
                        properties:
                          passwordRef:
                            description: The password for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          secretKeyRef:
                            description: A Secret key that holds the whole URL, password included.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                          tls:
                            description: A private CA and a client certificate, for either form.
                            properties:
                              ca:
                                description: The CA that must have signed the server's certificate.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              cert:
                                description: The client's certificate. Needs `key`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              key:
                                description: The client's private key. Needs `cert`.
                                properties:
                                  key:
                                    description: The key within the Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set both cert and key, or neither
                              rule: has(self.cert) == has(self.key)
                          url:
                            description: The URL, without a password.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          usernameRef:
                            description: The user name for `url`.
                            properties:
                              key:
                                description: The key within the Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: secretKeyRef, url'
                          rule: has(self.secretKeyRef) != has(self.url)
                        - message: usernameRef and passwordRef go with url; secretKeyRef holds the whole URL
                          rule: has(self.url) || !(has(self.usernameRef) || has(self.passwordRef))
                        - fieldPath: .url
                          message: must not hold a password; use passwordRef, or secretKeyRef for the whole URL
                          rule: '!has(self.url) || !self.url.matches(''(?i)://[^/?]*:[^?]*@|://[^/]*:[^/]*@|(^|[?&; ])(password|pwd) *='')'
                      mode:
                        description: '`ChangeTracking` gives the latest state of each changed row; `Cdc` gives every change. Their offsets differ, so switching takes a resync.'
                        enum:
                        - ChangeTracking
                        - Cdc
                        type: string
                    required:
                    - mode
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .connection
                      message: is required
                      rule: has(self.connection)
                    - fieldPath: .cdcRetention
                      message: goes with mode Cdc; Change Tracking's retention is read from the database
                      rule: '!has(self.cdcRetention) || self.mode == ''Cdc'''
                type: object
                x-kubernetes-validations:
                - message: 'set exactly one of: postgres, sqlserver, mysql, mongodb, oracle, spanner, snowflake'
                  rule: '[has(self.postgres), has(self.sqlserver), has(self.mysql), has(self.mongodb), has(self.oracle), has(self.spanner), has(self.snowflake)].exists_one(it, it)'
              streamId:
                description: 'The name under which the sink keeps this stream''s offset. Default: `<namespace>/<name>`. Immutable.'
                maxLength: 320
                minLength: 1
                type: string
              suspend:
                description: 'Stops the worker. Probes go on, and the source keeps history for the stream while it can. The annotation `tidemark.dev/paused: "true"` does the same.'
                type: boolean
              tables:
                description: The tables to stream. With `external` they are needed only for a `target`, and for a source whose history is each table's own.
                items:
                  properties:
                    captureInstance:
                      description: 'SQL Server CDC: read only this capture instance. Default: the table''s own, usually `<schema>_<table>`, and a newer one from where that starts.'
                      maxLength: 100
                      minLength: 1
                      type: string
                    columns:
                      description: 'MongoDB: fields that get typed columns, beside `_id` and `document`.'
                      items:
                        description: A field of a document, as a column of its own. It is NULL where the field is absent or null. A value that its type cannot hold exactly stops the stream.
                        properties:
                          field:
                            description: 'The field''s dotted path, such as `customer.id`. Default: `name`.'
                            maxLength: 256
                            minLength: 1
                            type: string
                          name:
                            description: The column in the target.
                            maxLength: 63
                            minLength: 1
                            type: string
                          type:
                            description: '`string`, `bool`, `int`, `long`, `double`, `decimal(p, s)`, `date`, `objectId`, `uuid`, `binData`, or `json`, which holds any value.'
                            maxLength: 16
                            pattern: ^(string|bool|int|long|double|decimal\([1-9][0-9]?, ?[0-9]{1,2}\)|date|objectId|uuid|binData|json)$
                            type: string
                        required:
                        - name
                        - type
                        type: object
                      maxItems: 500
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    exclude:
                      description: Columns that never reach the sink.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 500
                      type: array
                    hold:
                      description: Stop streaming this table while the others go on. It goes stale, and rejoins through a plan.
                      type: boolean
                    include:
                      description: 'Stream only these columns. Default: all.'
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 500
                      type: array
                    key:
                      description: 'The columns that identify a row. Default: the table''s own key.'
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: set
                    name:
                      description: 'The source table, as SQL spells it: `public.orders`, `sales."Order Lines"`.'
                      maxLength: 512
                      minLength: 1
                      type: string
                    target:
                      description: 'The table in the sink, created if absent. Default: in PostgreSQL the same schema and name; in ClickHouse the bare name, in the URL''s database; in Redis the bare name, which starts each key.'
                      maxLength: 512
                      minLength: 1
                      type: string
                    textColumns:
                      description: Columns to store as the source prints them, for values that the sink's own type cannot hold.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 1600
                      type: array
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set include or exclude, not both
                    rule: '!has(self.include) || !has(self.exclude) || size(self.include) == 0 || size(self.exclude) == 0'
                  - fieldPath: .exclude
                    message: must not name a key column
                    rule: '!has(self.key) || !has(self.exclude) || self.key.all(k, !(k in self.exclude))'
                  - fieldPath: .include
                    message: must name every key column
                    rule: '!has(self.key) || !has(self.include) || size(self.include) == 0 || self.key.all(k, k in self.include)'
                maxItems: 1000
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: two tables must not have one target
                  rule: 'self.transformMapEntry(i, t, {has(t.target) ? t.target : t.name: i}).size() == self.size()'
              verify:
                description: Compares source and target by value at intervals, while the stream runs. It reads every row of both. Drift sets the condition TargetVerified to False, and gets a ResyncPlan to approve.
                properties:
                  interval:
                    description: From the end of one comparison to the start of the next, such as `24h`.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}[smhd])+$
                    type: string
                required:
                - interval
                type: object
                x-kubernetes-validations:
                - fieldPath: .interval
                  message: must be at least 1s
                  rule: self.interval.matches('[1-9]')
            required:
            - source
            type: object
            x-kubernetes-validations:
            - fieldPath: .streamId
              message: is immutable
              rule: 'has(self.streamId) ? has(oldSelf.streamId) && self.streamId == oldSelf.streamId : !has(oldSelf.streamId)'
            - message: cannot change between sink and external; make another stream
              rule: has(self.external) == has(oldSelf.external)
            - fieldPath: .tables
              message: captureInstance goes with a sqlserver source of mode Cdc
              rule: has(self.source.sqlserver) && self.source.sqlserver.mode == 'Cdc' || !has(self.tables) || self.tables.all(t, !has(t.captureInstance))
            - fieldPath: .tables
              message: columns goes with a mongodb source
              rule: has(self.source.mongodb) || !has(self.tables) || self.tables.all(t, !has(t.columns) || size(t.columns) == 0)
            - fieldPath: .source
              message: 'oracle is guarded, not streamed: write external with no target in place of sink'
              rule: '!has(self.source.oracle) || has(self.external) && !has(self.external.target)'
            - fieldPath: .source
              message: 'spanner and snowflake are guarded, not streamed: write tables, and external with no target, in place of sink'
              rule: '!has(self.source.spanner) && !has(self.source.snowflake) || has(self.tables) && has(self.external) && !has(self.external.target)'
            - message: 'set exactly one of: sink, external'
              rule: has(self.sink) != has(self.external)
            - fieldPath: .tables
              message: is required with a sink, a target, or a sqlserver or mongodb source
              rule: has(self.tables) || has(self.external) && !has(self.external.target) && !has(self.source.sqlserver) && !has(self.source.mongodb)
            - fieldPath: .source
              message: with external, a postgres source must name the other tool's slot; external.slot needs a postgres or snowflake source
              rule: '!has(self.external) || (has(self.source.postgres) ? has(self.source.postgres.slot) : has(self.source.snowflake) || !has(self.external.slot))'
            - fieldPath: .external
              message: 'only watches, so leave out deletionPolicy: Delete, retention.giveUpSlotAt, verify and suspend'
              rule: '!has(self.external) || self.deletionPolicy != ''Delete'' && !has(self.retention.giveUpSlotAt) && !has(self.verify) && !(has(self.suspend) && self.suspend)'
          status:
            default:
              observedGeneration: -1
            description: The stream as the operator last saw it.
            properties:
              acceptedLoss:
                description: Changes that a person gave up with `acceptLoss`. It stays until a comparison of their tables comes out clean, or a resync of them is promoted.
                type: string
              committedOffset:
                description: The source position up to which the sink holds every change.
                type: string
              conditions:
                description: Ready, Reconciling, Stalled, HistoryRetained and OffsetPromotion; after a comparison, TargetVerified.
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
              defaultedHeadroom:
                description: 'True: an earlier CRD''s default put `headroomRows: 1000` in the spec, and plans treat it as absent.'
                type: boolean
              epoch:
                default: 0
                description: Goes up when an approved plan ends. What was seen in an earlier epoch no longer counts.
                format: int64
                minimum: 0.0
                type: integer
              gap:
                description: Proof that changes are missing, which only a resync can make up for.
                properties:
                  epoch:
                    description: The epoch in which it was last seen.
                    format: int64
                    minimum: 0.0
                    type: integer
                  foundBy:
                    description: Who saw the gap first.
                    enum:
                    - Worker
                    - Probe
                    type: string
                  id:
                    description: Tells one gap from another.
                    type: string
                  message:
                    description: The evidence.
                    type: string
                  reason:
                    description: The cause in one word, such as `SlotLost`.
                    type: string
                  wholeStream:
                    description: False if other tables stream on.
                    type: boolean
                required:
                - epoch
                - foundBy
                - id
                - message
                - reason
                - wholeStream
                type: object
              heldTables:
                description: Tables whose targets are stale because of `hold`, ten at most. The offset and the lag do not cover them.
                items:
                  type: string
                type: array
              lag:
                description: '`lagSeconds`, for people.'
                type: string
              lagSeconds:
                description: The age of the oldest change that the sink lacks, in seconds. An upper bound while no worker runs.
                format: int64
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes; -1 until the operator has seen it.
                format: int64
                type: integer
              probe:
                description: The latest probe that has finished.
                properties:
                  basis:
                    description: 'Opaque: the spec and epoch that it looked at. When they change, the next probe runs at once.'
                    type: string
                  job:
                    description: Its Job, which stays until the next probe has finished.
                    type: string
                  memory:
                    description: 'Opaque: write rates, for the next probe.'
                    type: string
                  request:
                    description: The latest value of the annotation `tidemark.dev/probe-requested` that has had its probe.
                    type: string
                  streaming:
                    description: Whether the worker was streaming when it started. A change here also brings the next probe.
                    type: boolean
                  time:
                    description: When its result arrived.
                    format: date-time
                    type: string
                required:
                - basis
                - job
                - streaming
                - time
                type: object
              progressTime:
                description: When the offset, the lag or the rows copied last changed here.
                format: date-time
                type: string
              resyncPlan:
                description: The ResyncPlan that is under way or waits for a person.
                type: string
              retention:
                description: Whether the source still has the history that the stream needs, and for how long.
                properties:
                  backlog:
                    description: The changes that the sink does not have yet.
                    properties:
                      goneInSeconds:
                        description: When it will be gone, if it keeps shrinking at this pace.
                        format: int64
                        minimum: 0.0
                        type: integer
                      trend:
                        description: Which way it went while the probe watched.
                        enum:
                        - caught_up
                        - shrinking
                        - steady
                        - growing
                        type: string
                    required:
                    - trend
                    type: object
                  highWatermark:
                    description: The source's newest position.
                    type: string
                  level:
                    description: '`unknown` means that the probe could not tell. It never stops a stream.'
                    enum:
                    - healthy
                    - at_risk
                    - gap_detected
                    - unknown
                    type: string
                  message:
                    description: The evidence, and the next step.
                    type: string
                  minAvailableOffset:
                    description: The oldest position from which the source can still stream.
                    type: string
                  reason:
                    description: The cause in one word, such as `SlotLost`.
                    type: string
                  retainedBytes:
                    description: Bytes of log that the source keeps for this stream.
                    format: int64
                    minimum: 0.0
                    type: integer
                  timeToLoss:
                    description: '`timeToLossSeconds`, for people.'
                    type: string
                  timeToLossSeconds:
                    description: 'Seconds until history may be lost if the stream stopped now. Absent: no limit, or not known.'
                    format: int64
                    minimum: 0.0
                    type: integer
                  timeToWalBudgetSeconds:
                    description: Seconds until `walBudgetBytes` are retained, if the stream stopped now.
                    format: int64
                    minimum: 0.0
                    type: integer
                  walBudgetBytes:
                    description: The `retainedBytes` that make the stream `at_risk`.
                    format: int64
                    minimum: 0.0
                    type: integer
                  warnings:
                    description: What could cost the stream its history in another way, such as a failover.
                    items:
                      type: string
                    type: array
                required:
                - level
                - message
                - reason
                - timeToLoss
                type: object
              rowsCopied:
                description: Rows that the worker has copied, while a first copy runs.
                format: int64
                minimum: 0.0
                type: integer
              state:
                description: The stream in one word. The Ready condition says more.
                enum:
                - Starting
                - Copying
                - Streaming
                - StreamingWithLoss
                - Guarding
                - Retrying
                - Suspended
                - GapDetected
                - Resyncing
                - Stalled
                - Deleting
                type: string
              verification:
                description: The latest comparison, under `spec.verify` or on request.
                properties:
                  driftedRows:
                    description: Rows that differed, in the last comparison that got to its end.
                    format: int64
                    minimum: 0.0
                    type: integer
                  epoch:
                    description: The epoch that it looked at.
                    format: int64
                    minimum: 0.0
                    type: integer
                  failure:
                    description: Why this one did not get to its end.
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
                  job:
                    description: Its Job, which stays until the next has finished.
                    type: string
                  request:
                    description: The latest value of the annotation `tidemark.dev/verify-requested` that has had its comparison.
                    type: string
                  time:
                    description: When its result arrived.
                    format: date-time
                    type: string
                  unverifiedRows:
                    description: Frequently updated rows that this comparison could prove neither equal nor different.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - epoch
                - job
                - time
                type: object
            type: object
        required:
        - spec
        title: CdcStream
        type: object
    served: true
    storage: true
    subresources:
      status: {}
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
{{- end }}
