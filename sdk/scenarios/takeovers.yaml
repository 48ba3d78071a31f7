a takeover replays the turn, and answers only what is pending:
  callbacks:
    quick: { returns: quick answer }
    old: { name: wait, holds: true }
    new: { name: wait, capability: read, holds: true, returns: new answer }
    deny: { returns: false }
  steps:
    - { session: { subagents: true, tools: [quick, old] }, as: chat }
    - send: &input >-
        /call dispatch_subagent {"subagents": [
        {"agent": "general", "task": "/call host__quick {}"}, {"agent": "general", "task": "/call host__wait {}"}]}
      as: first
    - until: subagent_end
    - entered: old
    - takeOver: { tools: [quick, new], onPermission: deny }
      is: { input: *input, sessionId: $chat.id, model: demo/echo }
    - result:
      of: first
      fails: &taken { code: 4409, kind: { js: superseded, python: taken_over } }
    - { list: {}, of: client, fails: *taken }
    - withdrawn: old
    # The reply says where the replay ends, so one resume is enough.
    - entered: new
    - { sent: gateway/resume, is: { length: 1 } }

    # The answer is lost, so the new client has to resume too.
    - lose: requests
    - release: new
    - lost:
    - cut:
    - { events: subagent_end, is: { length: 2 } }
    - { result: ~, is: { text: { match: new answer } } }
    - { calls: quick, is: { length: 1 } }
    - { calls: new, is: { length: 1 } }
    - { calls: deny, is: [] }
    - { say: next, is: next }

a client that missed the takeover stops, and leaves the lease alone:
  callbacks:
    old: { name: wait, capability: read, holds: true }
    new: { name: wait, capability: read, holds: true, returns: new answer }
  steps:
    - session: { tools: [old] }
    - { send: "/call host__wait {}", as: first }
    - entered: old
    # The old client loses its 4409, and so tries to resume.
    - lose: replies
    - takeOver: { tools: [new] }
    - entered: new
    - result:
      of: first
      fails: &refused { code: -32010, kind: { js: superseded, python: taken_over } }
    - { list: {}, of: client, fails: *refused }
    - release: new
    - { result: ~, is: { stopReason: completed, text: new answer } }
    - { say: next, is: next }

a call that had begun runs again only if it is a read:
  callbacks:
    stuck: { name: act, capability: $capability, holds: true }
    act: { capability: $capability, returns: again }
    allow: { returns: true }
    allow_again: { returns: true }
  each:
    - { capability: read, runs: 1, prompts: 0, text: again }
    - { capability: null, runs: 0, prompts: 1, text: { match: may have run } }
    - { capability: actuator, runs: 0, prompts: 1, text: { match: may have run } }
  steps:
    - session: { tools: [stuck], onPermission: allow }
    - send: /call host__act {}
    - entered: stuck
    - takeOver: { tools: [act], onPermission: allow_again }
    - until: step
    - { events: permission_request, is: { length: $prompts } }
    - { result: ~, is: { text: $text } }
    - { calls: act, is: { length: $runs } }
    - { calls: allow_again, is: [] }
    # The session's later turns use the new handlers as usual.
    - { say: "/call host__act {}", is: again }
    - { calls: allow_again, is: { length: $prompts } }

an open prompt is asked again, and the call that follows the replay is run:
  callbacks:
    act: { returns: done }
    ponder: { holds: true }
    allow: { returns: true }
  steps:
    - session: { tools: [act], onPermission: ponder }
    - send: /call host__act {}
    - entered: ponder
    - takeOver: { tools: [act], onPermission: allow }
    # The old client shares the proxy, and must hear of the takeover before the cut.
    - withdrawn: ponder
    - cut:
    - { result: ~, is: { text: done } }
    - { calls: allow, is: { length: 1 } }
    - { calls: act, is: { length: 1 } }

a finished turn is replayed, and runs nothing:
  callbacks:
    act: { returns: done }
    allow: { returns: true }
  steps:
    - session: { tools: [act], onPermission: allow }
    - say: /call host__act {}
    - takeOver: { tools: [act], onPermission: allow }
    - { result: ~, is: { stopReason: completed, text: done } }
    - request: gateway/ping
    - { calls: act, is: { length: 1 } }
    - { calls: allow, is: { length: 1 } }
    - { sent: gateway/resume, is: { length: 1 } }
