{{- $secrets := include "forge.secrets" . | fromYaml -}}
{{- $settings := mergeOverwrite (include "forge.settings" . | fromYaml) .Values.settings -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "forge.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "forge.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "forge.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.graceSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "forge.selector" . | nindent 14 }}
      containers:
        - name: nforged
          image: {{ printf "%s:%v" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # Flags and not variables, since the daemon refuses a flag that it does not know.
          args:
            {{- range $flag, $given := $settings }}
            {{- range $value := ternary $given (list $given) (kindIs "slice" $given) }}
            - {{ printf "--%s=%s" $flag (ternary (toString $value) (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7411}
            - {name: metrics, containerPort: 7412}
            - {name: status, containerPort: 7413}
            - {name: health, containerPort: 7414}
          # The start includes a probe of each converter.
          startupProbe:
            grpc: {port: 7414}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 7414}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 7414}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/nforged}
            - {name: tmp, mountPath: /tmp}
            {{- range $folder, $secret := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/nforged/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: cache, emptyDir: {sizeLimit: {{ .Values.volumes.cache }}}}
        - {name: tmp, emptyDir: {sizeLimit: {{ .Values.volumes.tmp }}}}
        {{- range $folder, $secret := $secrets }}
        - {name: {{ $folder }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}}  # 0440
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
