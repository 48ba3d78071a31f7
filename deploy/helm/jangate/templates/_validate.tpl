{{/* What an upgrade from release 210534b needs first. */}}
{{- define "jangate.validateUpgrade" -}}
{{- $values := .Values -}}
{{- $name := include "jangate.name" . -}}
{{- $steps := "Follow \"Upgrading from 210534b\" in docs/kubernetes.md, which keeps usage and revocations" -}}
{{- $inConfig := default dict (get (default dict $values.config) "cluster") -}}
{{- if or $values.cluster.url (default dict $values.cluster.urlFrom).name (hasKey $inConfig "prefix") -}}
  {{- fail (print
    "Postgres has replaced Valkey. Remove cluster.url, cluster.urlFrom and config.cluster.prefix, put Postgres's address "
    "in a Secret, name that in store.urlFrom.name, and stop all pods before you upgrade. " $steps) -}}
{{- end -}}
{{- if not $values.store -}}
  {{- fail "the values have no `store`: upgrade with --reset-then-reuse-values in place of --reuse-values" -}}
{{- end -}}
{{- /* A rollout would mix nodes that share no limits or revocations, and throw away each emptyDir. */ -}}
{{- $installed := lookup "apps/v1" "StatefulSet" .Release.Namespace $name -}}
{{- $variables := list -}}
{{- range dig "spec" "template" "spec" "containers" list $installed -}}
  {{- range .env }}{{ $variables = append $variables .name }}{{ end -}}
{{- end -}}
{{- if and (has "JANGATE_CLUSTER__ADVERTISE" $variables) (not (has "JANGATE_STORE__URL" $variables)) -}}
  {{- fail (print
    "the installed pods use Valkey, and cannot run beside new ones. Save their records if data.persistent is false, "
    "and then stop them with `kubectl delete statefulset " $name " --cascade=foreground`. " $steps) -}}
{{- end -}}
{{- end -}}

{{- define "jangate.validateSandbox" -}}
{{- if include "jangate.bubblewrap" . -}}
  {{- if semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version -}}
    {{- fail "sandbox.kind=bubblewrap needs Kubernetes 1.33, since earlier ones drop hostUsers and procMount by default" -}}
  {{- end -}}
  {{- $context := mergeOverwrite (dict) (default dict .Values.podSecurityContext) (default dict .Values.securityContext) -}}
  {{- if eq (toString $context.runAsUser) "0" -}}
    {{- fail "sandbox.kind=bubblewrap needs a runAsUser other than 0" -}}
  {{- end -}}
{{- else -}}
  {{- range $name, $profile := (default dict .Values.config).profiles -}}
    {{- $profile = default dict $profile -}}
    {{- if or (eq (toString $profile.sandbox) "bubblewrap") (and $profile.command $profile.builtins (not $profile.sandbox)) -}}
      {{- fail (printf "the profile %s needs bubblewrap, which this pod cannot run: set sandbox.kind=bubblewrap" $name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "jangate.validate" -}}
{{- include "jangate.validateUpgrade" . -}}
{{- include "jangate.validateSandbox" . -}}
{{- $values := .Values -}}
{{- if include "jangate.several" . -}}
  {{- if not (include "jangate.clustered" .) -}}
    {{- fail "more than one replica, or autoscaling, needs Postgres: set store.urlFrom.name or store.bundled.enabled" -}}
  {{- end -}}
  {{- if eq (include "jangate.usersAccessMode" .) "ReadWriteOnce" -}}
    {{- fail (print
      "replicas share the users' volume: set users.accessMode to ReadWriteMany or, if the claim is already "
      "installed, copy it to a ReadWriteMany one and name that in users.existingClaim") -}}
  {{- end -}}
{{- end -}}
{{- if and $values.store.urlFrom.name $values.store.bundled.enabled -}}
  {{- fail "set only one of store.urlFrom.name and store.bundled.enabled" -}}
{{- end -}}
{{- if and $values.store.rootFrom.name (not $values.store.urlFrom.name) -}}
  {{- fail "store.rootFrom is for your own Postgres: set store.urlFrom.name too" -}}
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
  "store.url" "use store.urlFrom"
  "store.url_file" "use store.urlFrom"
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
