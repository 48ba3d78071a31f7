a run's handlers serve each request once, however many loops read it:
  runs: {}
  callbacks:
    act: { capability: actuator, holds: true, echoes: arguments }
    allow: { returns: true }
  steps:
    - { startRun: '/call host__act {"n": 7}', with: { tools: [act], onPermission: allow }, as: run }
    - { runResult: ~, background: true, as: ending }
    - entered: act
    - follow:
    - readUntil: tool_request
    - release: act
    - records:
    - { await: ending, is: { text: { match: '"n": ?7' } } }
    - { calls: allow, only: python, is: [{ args: { "n": 7 } }] }
    # Another process replays the ended run.
    - { getRun: $run.id, with: { tools: [act], onPermission: allow } }
    - follow:
    - { records: tool_request, is: { length: 1 } }
    - { calls: act, is: [{ "n": 7 }] }
    - { calls: allow, is: [{ tool_name: host__act }] }

a replay runs only what is still pending:
  runs: {}
  callbacks:
    quick: { capability: read, returns: quick answer }
    slow: { returns: slow answer }
    refuse: { returns: false }
  steps:
    - startRun: >-
        /call dispatch_subagent {"subagents": [
        {"agent": "general", "task": "/call host__quick {}"}, {"agent": "general", "task": "/call host__slow {}"}]}
      with: { subagents: true, tools: [quick, slow], approve: ask }
      as: run
    # This process has only one of the tools, and leaves the other's prompt open.
    - { getRun: $run.id, with: { tools: [quick] } }
    - follow:
    - readUntil: subagent_end
    - { refresh: ~, eventually: true, as: asked, is: { pending: [{ type: permission_request, tool_name: host__slow }] } }
    - { answer: $asked.pending.0.request_id, with: { decision: allow_once } }
    - { getRun: $run.id, with: { tools: [quick, slow], onPermission: refuse } }
    - { runResult: ~, is: { text: { match: slow answer } } }
    - { calls: quick, is: { length: 1 } }
    - { calls: slow, is: { length: 1 } }
    - { calls: refuse, is: [] }

with no permission handler, `approve` decides:
  runs: {}
  callbacks:
    plain: { returns: ran }
    act: { capability: actuator, returns: acted }
  steps:
    - { startRun: "/call host__plain {}", with: { tools: [plain, act] } }
    - { runResult: ~, is: { text: ran } }
    # A prompt that was meant for a person is left to one.
    - { startRun: "/call host__plain {}", with: { tools: [plain], approve: ask } }
    - { runResult: ~, background: true, as: ending }
    - follow:
    - { readUntil: permission_request, as: asked }
    - { answer: $asked.request_id, with: { decision: deny, reason: not today } }
    - { await: ending, is: { text: { match: not today } } }
    - { startRun: "/call host__act {}", with: { tools: [act], approve: true } }
    - { runResult: ~, is: { text: acted } }
    - { startRun: "/call host__act {}", with: { tools: [act] } }
    - { runResult: ~, is: { text: { lacks: acted } } }

a prompt or a call that another device answers is withdrawn:
  runs: {}
  callbacks:
    act: { capability: actuator, holds: true }
    ponder: { holds: true, returns: false }
  scripted: true
  steps:
    - { startRun: hello, with: { tools: [act], onPermission: ponder }, as: run }
    - { runResult: ~, background: true, as: ending }
    - model: { text: "", call: host__act }
    - entered: ponder
    - { getRun: $run.id, as: phone }
    - { answer: $phone.pending.0.request_id, with: { decision: allow_once } }
    - withdrawn: ponder
    - entered: act
    - { refresh: ~, as: called }
    - { answer: $called.pending.0.request_id, with: { content: from the phone } }
    - withdrawn: act
    - model: { text: Done }
    - { await: ending, is: { text: Done } }

a tool's failure, or a result that is refused, is told to the model:
  runs: {}
  settings: { limits__max_frame: 64KiB }
  callbacks:
    broken: { capability: read, throws: password hunter2 }
    picky: { capability: read, refuses: no such note }
    huge: { capability: read, returns: { repeat: x, times: 100000 } }
  each:
    - { input: "/call host__broken {}", told: the tool failed }
    - { input: "/call host__picky {}", told: no such note }
    - { input: "/call host__huge {}", told: "the tool ran, but" }
  steps:
    - { startRun: $input, with: { tools: [broken, picky, huge] } }
    - { runResult: ~, is: { text: { match: $told } } }

a takeover runs an open call again only if that is safe:
  runs: {}
  callbacks:
    stuck: { name: act, capability: $capability, idempotent: $idempotent, holds: true }
    act: { capability: $capability, idempotent: $idempotent, returns: again }
  each:
    - { capability: read, idempotent: false, text: again, repeats: 1 }
    - { capability: null, idempotent: true, text: again, repeats: 1 }
    - { capability: null, idempotent: false, text: { match: may have run }, repeats: 0 }
  steps:
    - { startRun: "/call host__act {}", with: { tools: [stuck] }, as: run }
    - { runResult: ~, background: true, as: first }
    - entered: stuck
    - { getRun: $run.id, with: { tools: [act], takeOver: true }, as: second }
    - { keys: stuck, is: [$second.pending.0.idempotencyKey] }
    - { runResult: ~, is: { text: $text } }
    - { calls: act, is: { length: $repeats } }
    - await: first

an idempotent tool of a session runs again after a takeover, with the same key:
  callbacks:
    stuck: { name: act, idempotent: true, holds: true }
    act: { idempotent: true, returns: again }
  steps:
    - session: { tools: [stuck] }
    - send: /call host__act {}
    - entered: stuck
    - { keys: stuck, as: keys, is: [{ match: ".{32}" }] }
    - takeOver: { tools: [act] }
    - { result: ~, is: { text: again } }
    - say: /call host__act {}
    - { keys: act, is: [$keys.0, { lacks: $keys.0 }] }

a tool host's idempotent call is sent again after a crash, with the same key:
  runs: {}
  settings: { profiles__default__toolsets: shop, profiles__default__trusted_toolsets: shop }
  callbacks:
    charge: { idempotent: true, holds: true, returns: charged }
  steps:
    - { token: [--scope, "tools:shop"], as: service }
    - serve: { token: $service, toolset: shop, tools: [charge] }
    - { startRun: "/call host__charge {}", as: run }
    - entered: charge
    - { keys: charge, as: keys, is: [{ match: $run.id }] }
    - stop: SIGKILL
    - withdrawn: charge
    - start:
    - release: charge
    - { runResult: ~, is: { text: charged } }
    - { keys: charge, is: { length: 2 }, as: both }
    - { value: $both.1, is: $both.0 }
