{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "forge.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "forge.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule without peers would admit everyone, so an empty list leaves its rule out.
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - from: {{ toJson . }}
      ports: [{port: 7411}, {port: 7413}]
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: 7412}]
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- with .Values.sharedCache.url }}
    - to: {{ toJson $.Values.networkPolicy.sharedCache }}
      ports: [{port: {{ regexFind ":[0-9]+(/[0-9]*)?$" . | regexFind "[0-9]+" | default 6379 }}}]
    {{- end }}
{{- end }}
