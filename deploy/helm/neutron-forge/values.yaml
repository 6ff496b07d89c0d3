image:
  # Where you have pushed the image.
  repository: neutron-forge
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Without autoscaling.
replicas: 2

# Names of secrets that exist. The daemon reads them again when they change.
tls:
  # Has tls.crt and tls.key, for the services' names.
  secret: ""
  # Has ca.crt. Clients then need a certificate.
  clientCaSecret: ""
auth:
  # Has the key "tokens", with lines of TENANT TOKEN.
  tokenSecret: ""
  admins: []
  allowUnauthenticated: false
  # Take tokens without TLS, as behind a service mesh.
  allowPlaintext: false

sharedCache:
  # valkey://HOST:PORT or valkeys://HOST:PORT, without the password.
  url: ""
  # Has the key "password".
  passwordSecret: ""
  # Has ca.crt.
  caSecret: ""

# Any other settings of nforged, by the flag's name. These fit the limits below.
settings:
  cache-size: 8GiB
  max-bytes-in-flight: 1GiB
  # A quantization that runs alone uses all the CPUs, so a few large workers serve better than many.
  workers: 2
  worker-memory: 2GiB
  converter-jobs: 2
  converter-memory: 2GiB

resources:
  requests: {cpu: "2", memory: 7Gi, ephemeral-storage: 14Gi}
  limits: {cpu: "4", memory: 19Gi, ephemeral-storage: 14Gi}
# Each pod's own cache, and its converters' files.
volumes:
  cache: 9Gi
  tmp: 4Gi

drain:
  # How long a terminating pod still takes requests, while its address is being withdrawn.
  delaySeconds: 5
  # How long its jobs then have to finish.
  graceSeconds: 600

statusPage:
  enabled: true

# Callers outside the namespace also need a place in networkPolicy.clients.
service:
  type: ClusterIP
  annotations: {}

autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70
  # Further entries for the autoscaler's "metrics", such as nforge_pool_waiting through an adapter.
  metrics: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Peers that may compile and see the status page. By default, the pods of this namespace.
  clients:
    - podSelector: {}
  # Peers that may read the metrics.
  scrapers:
    - namespaceSelector: {}
  # Peers that the shared cache is among. By default, any on its port. Only DNS is open besides.
  sharedCache: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

podAnnotations: {}
nodeSelector: {kubernetes.io/arch: amd64}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
