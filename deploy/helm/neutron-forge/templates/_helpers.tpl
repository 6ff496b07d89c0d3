{{/* It leaves room for "-headless" in a DNS label. */}}
{{- define "forge.name" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "forge.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "forge.labels" -}}
{{ include "forge.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "forge.metadata" -}}
name: {{ include "forge.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "forge.labels" . | nindent 2 }}
{{- end -}}

{{/* The secrets that are named, by the folder under /etc/nforged that each is mounted at. */}}
{{- define "forge.secrets" -}}
{{- $all := dict "tls" .Values.tls.secret "client-ca" .Values.tls.clientCaSecret "auth" .Values.auth.tokenSecret "shared-cache" .Values.sharedCache.passwordSecret "shared-cache-ca" .Values.sharedCache.caSecret -}}
{{- range $folder, $secret := $all }}{{ if $secret }}
{{ $folder }}: {{ $secret | quote }}
{{- end }}{{ end -}}
{{- end -}}

{{/* The daemon's settings, by flag. What would stop it at its start fails here instead. */}}
{{- define "forge.settings" -}}
{{- $auth := .Values.auth -}}
{{- $tls := .Values.tls -}}
{{- $shared := .Values.sharedCache -}}
{{- if not (or $auth.tokenSecret $tls.clientCaSecret $auth.allowUnauthenticated) -}}
{{- fail "Set auth.tokenSecret or tls.clientCaSecret, or else auth.allowUnauthenticated." -}}
{{- end -}}
{{- if and (not $tls.secret) (or $tls.clientCaSecret (and $auth.tokenSecret (not $auth.allowPlaintext))) -}}
{{- fail "Credentials need tls.secret. For tokens behind a service mesh, set auth.allowPlaintext." -}}
{{- end -}}
{{- if regexMatch "://([^:]*|.*:.+)@" $shared.url -}}
{{- fail "Put the shared cache's password in sharedCache.passwordSecret, and not in its URL." -}}
{{- end -}}
listen: "[::]:7411"
metrics: 0.0.0.0:7412
public-metrics: true
health: "[::]:7414"
cache-dir: /var/cache/nforged
drain-delay: {{ .Values.drain.delaySeconds }}
shutdown-grace: {{ .Values.drain.graceSeconds }}
allow-unauthenticated: {{ $auth.allowUnauthenticated }}
allow-plaintext: {{ $auth.allowPlaintext }}
{{- if .Values.statusPage.enabled }}
status: 0.0.0.0:7413
{{- end }}
{{- if $tls.secret }}
tls-cert: /etc/nforged/tls/tls.crt
tls-key: /etc/nforged/tls/tls.key
{{- end }}
{{- if $tls.clientCaSecret }}
tls-client-ca: /etc/nforged/client-ca/ca.crt
{{- end }}
{{- if $auth.tokenSecret }}
token-file: /etc/nforged/auth/tokens
{{- end }}
{{- with $auth.admins }}
admin: {{ toJson . }}
{{- end }}
{{- with $shared.url }}
shared-cache: {{ quote . }}
{{- end }}
{{- if $shared.passwordSecret }}
shared-cache-password-file: /etc/nforged/shared-cache/password
{{- end }}
{{- if $shared.caSecret }}
shared-cache-ca: /etc/nforged/shared-cache-ca/ca.crt
{{- end }}
{{- end -}}
