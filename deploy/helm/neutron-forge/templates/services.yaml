# One address, for callers outside the cluster. A connection stays with one pod until it ages out.
apiVersion: v1
kind: Service
metadata: {{- include "forge.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "forge.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7411, targetPort: grpc}
    {{- if .Values.statusPage.enabled }}
    - {name: status, port: 7413, targetPort: status}
    {{- end }}
---
# An address for each pod, which the clients balance over.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "forge.name" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "forge.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  # So that a terminating pod's jobs can still be reached. The clients check health themselves.
  publishNotReadyAddresses: true
  selector: {{- include "forge.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7411, targetPort: grpc}
    - {name: metrics, port: 7412, targetPort: metrics}
