{{/* A StatefulSet's name has to leave room for the revision hash in its pods' labels. */}}
{{- define "jangate.name" -}}
{{- ternary .Release.Name (printf "%s-jangate" .Release.Name) (contains "jangate" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "jangate.selector" -}}
app.kubernetes.io/name: jangate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the root context and a suffix for the name. */}}
{{- define "jangate.metadata" -}}
{{- $ := first . -}}
name: {{ include "jangate.name" $ }}{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "jangate.selector" $ | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Empty for one node. */}}
{{- define "jangate.clustered" -}}
{{- if or .Values.cluster.url .Values.cluster.urlFrom.name }}true{{ end -}}
{{- end -}}

{{- define "jangate.validate" -}}
{{- $values := .Values -}}
{{- if or $values.autoscaling.enabled (gt (int $values.replicas) 1) -}}
  {{- if not (include "jangate.clustered" .) -}}
    {{- fail "more than one replica, or autoscaling, needs Valkey: set cluster.url or cluster.urlFrom.name" -}}
  {{- end -}}
  {{- if eq $values.users.accessMode "ReadWriteOnce" -}}
    {{- fail "replicas share the users' volume: set users.accessMode to ReadWriteMany" -}}
  {{- end -}}
{{- end -}}
{{- if and $values.cluster.url $values.cluster.urlFrom.name -}}
  {{- fail "set only one of cluster.url and cluster.urlFrom.name" -}}
{{- end -}}
{{- if and $values.ingress.enabled (not $values.ingress.host) -}}
  {{- fail "an ingress needs ingress.host" -}}
{{- end -}}
{{- $variables := keys (default dict $values.secrets.env) -}}
{{- range $values.env }}{{ $variables = append $variables .name }}{{ end -}}
{{- range $setting, $instead := dict
  "server.listen" "use service.port or ipv6"
  "server.admin_listen" "it is on port 9787"
  "server.data_dir" "use the values under data"
  "server.users_dir" "use the values under users"
  "server.drain_timeout" "use shutdown.drainSeconds, which the grace period follows"
  "cluster.url" "use the value cluster.url or cluster.urlFrom"
  "cluster.advertise" "it is the pod's address"
  "cluster.secret_file" "use cluster.secretFrom"
-}}
  {{- $path := splitList "." $setting -}}
  {{- $table := default dict (get (default dict $values.config) (first $path)) -}}
  {{- if or (hasKey $table (last $path)) (has (printf "JANGATE_%s" (join "__" $path | upper)) $variables) -}}
    {{- fail (printf "the chart sets the gateway's %s: %s" $setting $instead) -}}
  {{- end -}}
{{- end -}}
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
{{- include "jangate.fitForToml" $config -}}
{{- toToml $config -}}
{{- end -}}
