a tool host is told who calls, and its prompts are denied by default:
  settings: &notes { profiles__default__toolsets: notes }
  callbacks:
    who: { capability: read, echoes: caller }
    erase: {}
  steps:
    - &sign_in { token: [--scope, "tools:notes"], as: service }
    - serve: { token: $service, toolset: notes, tools: [who, erase] }
    - session: {}
    - { say: "/call host__who {}", is: ada }
    - { say: "/call host__erase {}", is: { match: "no on_?[pP]ermission handler" } }
    - { calls: erase, is: [] }

a tool host logs its exceptions, and sends only a ToolError:
  settings: *notes
  callbacks:
    broken: { capability: read, throws: password hunter2 }
    picky: { capability: read, refuses: no such note }
  steps:
    - *sign_in
    - serve: { token: $service, toolset: notes, tools: [broken, picky] }
    - { session: {}, as: chat }
    - { say: "/call host__broken {}", is: { match: the tool failed } }
    - { say: "/call host__picky {}", is: { match: no such note } }
    - { logged: ~, is: { match: hunter2 } }
    - { logged: ~, is: { lacks: no such note } }
    - { read: $chat.id, is: { lacks: hunter2 } }

a tool host's call is withdrawn with its turn or its socket, and the host comes back:
  settings: *notes
  callbacks:
    first: { capability: read, holds: true }
    second: { capability: read, holds: true }
    ping: { capability: read, returns: pong }
  steps:
    - *sign_in
    - { serve: { token: $service, toolset: notes, tools: [first, second, ping] }, as: host }
    - session: {}
    - send: /call host__first {}
    - entered: first
    - abort:
    - withdrawn: first

    - send: /call host__second {}
    - entered: second
    - goDown:
    - withdrawn: second
    - { value: $host.connected, only: python, is: false }
    - { events: tool_result, is: [{ is_error: true, content: { match: may have run } }] }
    - refuse: false
    - { say: "/call host__ping {}", eventually: true, is: pong }
    - { calls: second, is: { length: 1 } }

a drain waits for the running call:
  settings: *notes
  callbacks: &waiting
    wait: { capability: read, holds: true, returns: in time }
  steps:
    - *sign_in
    - serve: { token: $service, toolset: notes, tools: [wait] }
    - session: {}
    - send: /call host__wait {}
    - entered: wait
    - { drain: ~, background: true, as: draining }
    # A round trip, in which a host that did not wait would have left.
    - list: {}
    - release: wait
    - await: draining
    - ended:
    - { result: ~, is: { text: in time } }
    - { statuses: ~, only: js, is: [connected, closed] }

a drain gives up at its timeout:
  settings: *notes
  callbacks: *waiting
  steps:
    - *sign_in
    - serve: { token: $service, toolset: notes, tools: [wait], drainTimeout: 0.1 }
    - session: {}
    - send: /call host__wait {}
    - entered: wait
    - drain:
      fails: { js: { kind: timeout }, python: null }
    - withdrawn: wait
    - { result: ~, is: { text: { match: may have run } } }

a refusal ends the tool host:
  settings: *notes
  steps:
    - *sign_in
    - serve: { token: $service, toolset: other, tools: [] }
      fails: { kind: forbidden, message: { match: "tools:other" } }
    - { token: [], as: without_a_scope }
    - serve: { token: $service, refresh: without_a_scope, toolset: notes, tools: [] }
    - cut:
    - ended:
      fails: { kind: forbidden }
