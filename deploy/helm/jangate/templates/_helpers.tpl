{{/* A StatefulSet's name has to leave room for the revision hash in its pods' labels. */}}
{{- define "jangate.name" -}}
{{- ternary .Release.Name (printf "%s-jangate" .Release.Name) (contains "jangate" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "jangate.selector" -}}
app.kubernetes.io/name: jangate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "jangate.postgres.name" -}}
{{- include "jangate.name" . | trunc 43 | trimSuffix "-" }}-postgres
{{- end -}}

{{/* Its own name keeps the bundled Postgres out of the gateway's Services, policy and disruption budget. */}}
{{- define "jangate.postgres.selector" -}}
app.kubernetes.io/name: jangate-postgres
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "jangate.releaseLabels" -}}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes the root context and a suffix for the name. */}}
{{- define "jangate.metadata" -}}
{{- $ := first . -}}
name: {{ include "jangate.name" $ }}{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "jangate.selector" $ | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  {{- include "jangate.releaseLabels" $ | nindent 2 }}
{{- end -}}

{{- define "jangate.postgres.metadata" -}}
name: {{ include "jangate.postgres.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "jangate.postgres.selector" . | nindent 2 }}
  {{- include "jangate.releaseLabels" . | nindent 2 }}
{{- end -}}

{{/* Empty without Postgres. With it even one replica is a cluster, so that scaling changes no pod. */}}
{{- define "jangate.clustered" -}}
{{- if or .Values.store.urlFrom.name .Values.store.bundled.enabled }}true{{ end -}}
{{- end -}}

{{/* Empty for at most one replica. */}}
{{- define "jangate.several" -}}
{{- if or .Values.autoscaling.enabled (gt (int .Values.replicas) 1) }}true{{ end -}}
{{- end -}}

{{/* Empty unless the pod is set up for bubblewrap. */}}
{{- define "jangate.bubblewrap" -}}
{{- if eq (dig "kind" "" (default dict .Values.sandbox)) "bubblewrap" }}true{{ end -}}
{{- end -}}

{{/* The container's. What bubblewrap needs beats the pod's own seccomp profile. */}}
{{- define "jangate.securityContext" -}}
{{- $context := deepCopy (default dict .Values.securityContext) -}}
{{- if include "jangate.bubblewrap" . -}}
  {{- $_ := set $context "procMount" "Unmasked" -}}
  {{- $_ := set $context "seccompProfile" (dict "type" "Localhost" "localhostProfile" .Values.sandbox.seccompProfile) -}}
  {{- with .Values.sandbox.appArmorProfile -}}
    {{- $_ := set $context "appArmorProfile" (dict "type" "Localhost" "localhostProfile" .) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $context -}}
{{- end -}}

{{/* The bytes in a size of the gateway's, like "16MiB" or "1.5 GB", or of Kubernetes's, like "4Gi". */}}
{{- define "jangate.bytes" -}}
{{- $size := ternary . (int64 .) (kindIs "string" .) | toString | lower -}}
{{- $bytes := regexFind "[0-9.]+(e[0-9]+)?" $size | float64 -}}
{{- range until (get (dict "k" 1 "m" 2 "g" 3 "t" 4 "p" 5) (regexFind "[kmgtp]" $size) | int) -}}
  {{- $bytes = mulf $bytes (ternary 1024 1000 (contains "i" $size)) -}}
{{- end -}}
{{- int64 $bytes -}}
{{- end -}}

{{/* A claim's mode cannot be changed, so the installed one stays whatever the replicas become. */}}
{{- define "jangate.usersAccessMode" -}}
{{- $installed := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (print (include "jangate.name" .) "-users") -}}
{{- $new := ternary "ReadWriteOnce" "ReadWriteMany" (empty (include "jangate.several" .)) -}}
{{- $modes := ternary (dig "spec" "accessModes" (list $new) $installed) (list $new) (empty .Values.users.existingClaim) -}}
{{- .Values.users.accessMode | default (first $modes) -}}
{{- end -}}

{{/*
Helm reads every number in a values file as a float, and toToml would write 4 as 4.0, which the gateway
refuses. This makes whole numbers integers and drops nulls, in place, at any depth of a dict.
*/}}
{{- define "jangate.fitForToml" -}}
{{- $table := . -}}
{{- range $key, $value := $table -}}
  {{- if kindIs "invalid" $value -}}
    {{- $_ := unset $table $key -}}
  {{- else if kindIs "map" $value -}}
    {{- include "jangate.fitForToml" $value -}}
  {{- else if kindIs "slice" $value -}}
    {{- $items := list -}}
    {{- range $value -}}
      {{- $box := dict "item" . -}}
      {{- include "jangate.fitForToml" $box -}}
      {{- $items = concat $items (values $box) -}}
    {{- end -}}
    {{- $_ := set $table $key (default list $items) -}}
  {{- else if and (kindIs "float64" $value) (eq $value (floor $value)) -}}
    {{- $_ := set $table $key (int64 $value) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "jangate.config" -}}
{{- $config := deepCopy (default dict .Values.config) -}}
{{- $server := default dict $config.server -}}
{{- if and .Values.ingress.enabled (not $server.public_url) -}}
  {{- $_ := set $server "public_url" (printf "%s://%s" (ternary "http" "https" (empty .Values.ingress.tlsSecret)) .Values.ingress.host) -}}
{{- end -}}
{{- /* Once any name is set the Host header is checked, and callers in the cluster use the Service's. */ -}}
{{- if or $server.public_url $server.allowed_hosts -}}
  {{- $name := include "jangate.name" . -}}
  {{- $long := printf "%s.%s" $name .Release.Namespace -}}
  {{- $names := list $name $long (print $long ".svc") (print $long ".svc.cluster.local") -}}
  {{- $_ := set $server "allowed_hosts" (concat (default list $server.allowed_hosts) $names | uniq) -}}
  {{- $_ := set $config "server" $server -}}
{{- end -}}
{{- /* Left to itself, a profile would fall back to Landlock on a node where bubblewrap does not work. */ -}}
{{- if include "jangate.bubblewrap" . -}}
  {{- range $profile := $config.profiles -}}
    {{- if and $profile $profile.builtins (not $profile.sandbox) }}{{ $_ := set $profile "sandbox" "bubblewrap" }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- include "jangate.fitForToml" $config -}}
{{- toToml $config -}}
{{- end -}}
