every token arrives once, however often the connection is cut:
  steps:
    - session: {}
    # A gateway/* reply must not be counted among the frames.
    - request: gateway/ping
      is: {}
    - cutEvery: 50000
    - cut:
    - send: { numbers: 1500 }
    - events: token
      is: { length: 1500 }
    - result:
      is: { text: { numbers: 1500 } }
    - connections:
      is: { atLeast: 6 }
    # An ack must not free frames that the client still needs.
    - acked:
      only: js
    - request: gateway/ping
    - cut:
    - say: still here
      is: still here
    - sent: initialize
      is: { length: 1 }

a turn starts once, whatever is lost:
  each: [{ direction: requests }, { direction: replies }]
  steps:
    - session: {}
      as: chat
    - lose: $direction
    - send: once
    - lost:
    - cut:
    - result:
      is: { text: once }
    - contents: $chat.id
      is: [once, once]

a tool runs once, whatever is lost:
  callbacks:
    pay: { holds: true, returns: paid }
  each: [{ direction: requests, sends: 2 }, { direction: replies, sends: 1 }]
  steps:
    - session: { tools: [pay] }
    - send: /call host__pay {}
    - entered: pay
    # After these two, only the tool's answer is left to be lost.
    - acked:
      only: js
    - request: gateway/ping
    - lose: $direction
    - release: pay
    - lost:
    - goDown:
    - refuse: false
    - result:
      is: { text: paid }
    - calls: pay
      is: { length: 1 }
    - sent: tool/respond
      is: { length: $sends }

when the gateway stays away, everything pending fails:
  client: { reconnectTimeout: 1 }
  callbacks:
    wait: { holds: true }
  steps:
    - session: { tools: [wait] }
    - send: /call host__wait {}
    - entered: wait
    - goDown:
    - { list: {}, background: true, as: listing }
    - { request: gateway/ping, background: true, as: ping }
    - { me: ~, background: true, as: identity, only: python }
    - result:
      fails: &away
        js: { kind: connection_lost, retryable: true }
        python: { code: 502, kind: unavailable, retryable: true }
    - { events: ~, fails: *away }
    - { await: listing, fails: *away }
    - { await: ping, fails: *away }
    - { await: identity, fails: *away, only: python }
    - withdrawn: wait
    # The JavaScript client is closed for good. Python's tries anew.
    - refuse: false
    - { statuses: ~, only: js, is: [connected, reconnecting, closed] }
    - { session: {}, only: js, fails: *away }
    - { request: session/list, only: python, is: { sessions: [] } }

closing does not wait for an outage:
  steps:
    - session: {}
    - goDown:
    - send: never
    - close:
    - result:
      fails: { kind: closed }

a request that is never answered times out:
  client: { requestTimeout: 1 }
  steps:
    - lose: replies
    - list: {}
      fails: { kind: timeout }
    - cut:

a frame that the gateway refuses fails alone:
  settings: { limits__max_frame: 64KiB }
  steps:
    - session: { ephemeral: true }
    - say: { repeat: x, times: 70000 }
      fails: { kind: too_large }
    - say: small
      is: small

a session outlives an idle lease:
  settings: { limits__idle_timeout: 700ms }
  steps:
    - session: {}
      as: chat
    - say: before
    - me:
      eventually: true
      is: { usage: { leases: 0 } }
    - notices:
      eventually: true
      is: { has: { kind: idle_timeout } }
    - say: after
    - contents: $chat.id
      is: [before, before, after, after]
    - sent: initialize
      is: { length: { atLeast: 2 } }

a request that crosses an idle close runs once, on a new lease:
  settings: { limits__idle_timeout: 3s }
  steps:
    - session: {}
      as: chat
    - say: before
    - lose: requests
    - send: crossing
    - lost:
    - { result: ~, is: { text: crossing } }
    - contents: $chat.id
      is: [before, before, crossing, crossing]
    # The notice said that the lease is gone, so there was nothing to resume.
    - { sent: gateway/resume, is: [] }

# The four cases share a scenario, since each has to wait for a token to expire.
tokens are replaced before they expire, or after:
  settings: { auth__expiry_grace: 100ms }
  callbacks:
    wait: { holds: true, returns: opened }
    never: { holds: true }
  steps:
    - { token: [--scope, "tools:notes"], as: lasting }
    - { token: [--scope, "tools:notes", --ttl, 4s], as: short }
    - { token: [--ttl, 5s], as: last_to_expire }
    - { connect: { token: $short, refresh: lasting }, as: refreshed }
    - { serve: { toolset: notes, tools: [], token: $short, refresh: lasting }, as: host }
    - { connect: { token: $short, refresh: issued_late }, as: late }
    - session: { tools: [wait] }
    - { send: "/call host__wait {}", as: outliving }
    - connect: { token: $last_to_expire }
    - session: { tools: [never] }
    # With a fixed token, the client fails for good.
    - say: /call host__never {}
      fails: { kind: unauthenticated }
    # A warning brought a new token to the live socket, of a client and of a tool host.
    - { request: session/list, of: refreshed }
    - { connections: ~, of: refreshed, is: 1 }
    - { statuses: ~, of: refreshed, only: js, is: [connected] }
    - { connections: ~, of: host, is: 1 }
    - { sent: gateway/auth, of: host, is: { length: { js: 2, python: 1 } } }
    # The issuer was down, so this socket closed with 4401. Its turn goes on.
    - { value: $lasting, as: issued_late }
    - release: wait
    - { result: ~, of: outliving, is: { text: opened } }
    - { calls: wait, is: { length: 1 } }
    - { connections: ~, of: late, is: 2 }
    - { statusErrors: ~, of: late, only: js, is: { has: { code: 4401 } } }

a rolling deploy needs no help from the app:
  callbacks: &deploy_tools
    wait: { holds: true, returns: finished on the old gateway }
    clock: { returns: noon }
  steps:
    - { session: { tools: [wait] }, as: busy }
    - { session: { systemPrompt: Be brief., tools: [clock] }, as: idle }
    - say: before
    - { send: "/call host__wait {}", of: busy, as: running }
    - entered: wait
    - { stop: SIGTERM, as: old }
    - start:
    # The old gateway refuses this turn, and the new one runs it beside the old one's.
    - { say: "/call host__clock {}", is: noon }
    - { sent: turn/start, is: { length: 4 } }
    - steer: still here
    - release: wait
    - { result: ~, is: { stopReason: completed, text: { match: still here } } }
    - { exited: ~, of: old }
    - { read: $idle.id, is: { turns: 2, options: { systemPrompt: Be brief. } } }
    - { say: moved too, of: busy, is: moved too }

a turn waits for the next gateway if the old one exits first:
  callbacks: *deploy_tools
  steps:
    - session: { tools: [wait] }
    - { send: "/call host__wait {}", as: running }
    - entered: wait
    - session: { tools: [clock] }
    - stop: SIGTERM
    - refuse: true
    - send: /call host__clock {}
    - refused:
    - release: wait
    - { result: ~, of: running, is: { text: finished on the old gateway } }
    - exited:
    - start:
    - refuse: false
    - { result: ~, is: { text: noon } }

a crash fails only what was in flight:
  settings:
    # This provider's model is chosen, but never asked.
    providers__other__base_url: https://provider.invalid/v1
    providers__other__api_key: none
    profiles__default__models: other/model
    profiles__default__model: demo/echo
  callbacks: *deploy_tools
  steps:
    - { session: { ephemeral: true }, as: ephemeral }
    - { session: {}, as: old }
    - say: long ago
    - { resumeSession: $old.id, as: resumed }
    - setModel: other/model
    - { session: {}, as: fresh }
    - setModel: other/model
    - { session: { tools: [wait, clock], systemPrompt: Be brief. }, as: saved }
    - say: before
    - { send: "/call host__wait {}", as: running }
    - entered: wait

    - goDown:
    - stop: SIGKILL
    - exited:
    - { send: "/call host__clock {}", as: queued }
    - { list: {}, background: true, as: listing }
    - start:
    - refuse: false

    - { result: ~, of: running, fails: { kind: unknown_lease } }
    - withdrawn: wait
    - { result: ~, of: queued, is: { text: noon } }
    - { await: listing, is: { threads: { length: 2 } } }
    - read: $saved.id
      is: { messages: { match: '^[^}]*"content":"before"' }, options: { systemPrompt: Be brief. } }
    - { say: hello, of: ephemeral, fails: { kind: session_lost } }
    - { setHistory: { keep: 0 }, of: resumed }
    - { setHistory: { keep: 0 }, of: fresh }
    - { request: session/list, is: { sessions: { has: { id: $resumed.id, model: other/model } } } }
    - { request: session/list, is: { sessions: { has: { id: $fresh.id, model: other/model } } } }
    - { calls: wait, is: { length: 1 } }
    - { sent: initialize, is: { length: 2 } }
