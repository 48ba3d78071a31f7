whatever a tool returns reaches the model, or the reason why it cannot:
  callbacks:
    json: { echoes: arguments }
    parts: { parts: [{ type: text, text: a part }] }
    picky: { refuses: no such order }
    bad_image: { parts: [{ type: image_url, image_url: { url: nonsense } }] }
    huge: { returns: { repeat: x, times: 16777216 } }
  steps:
    - session: { tools: [json, parts, picky, bad_image, huge] }
    - toolResult: '/call host__json {"n": 1}'
      is: { is_error: false, content: { match: '^{"n": ?1}$' } }
    - toolResult: /call host__parts {}
      is: { is_error: false, content: a part }
    - toolResult: /call host__picky {}
      is: { is_error: true, content: { match: no such order } }
    - toolResult: /call host__bad_image {}
      is: { is_error: true, content: { match: { js: was refused, python: cannot be sent } } }
    - toolResult: /call host__huge {}
      is: { is_error: true, content: { match: 16 MiB } }

a result that is over the gateway's limit becomes a tool error:
  settings: { limits__max_frame: 64KiB }
  callbacks:
    large: { returns: { repeat: x, times: 70000 } }
  steps:
    - session: { tools: [large] }
    - toolResult: /call host__large {}
      is: { is_error: true, content: { match: "the tool ran, but" } }

half an emoji in a result is replaced:
  callbacks:
    text: { returns: "\\ud83d \ud83d" }
    json: { returns: { "\ude00": "trip \ud83d" } }
    part: { parts: [{ type: text, text: "trip \ud83d" }] }
    error: { refuses: "no trip \ud83d" }
  steps:
    - session: { tools: [text, json, part, error] }
    - toolResult: /call host__text {}
      is: { is_error: false, content: "\\ud83d \ufffd" }
    - toolResult: /call host__json {}
      is: { is_error: false, content: { match: "^{\"\ufffd\": ?\"trip \ufffd\"}$" } }
    - toolResult: /call host__part {}
      is: { is_error: false, content: "trip \ufffd" }
    - toolResult: /call host__error {}
      is: { is_error: true, content: { match: "no trip \ufffd$" } }

with no handler an actuator is denied, and the reason names the handler:
  callbacks:
    plain: { returns: ran }
    look: { capability: read, returns: ran }
    pay: { capability: actuator, returns: ran }
  steps:
    - session: { tools: [plain, look, pay] }
    - toolResult: /call host__pay {}
      is: { status: denied, content: { match: { js: no onPermission handler, python: no on_permission handler } } }
    - calls: pay
      is: []
    - say: /call host__plain {}
      is: ran
    - say: /call host__look {}
      is: ran

a tool whose name the runtime respells is still known as the session's own:
  callbacks:
    odd: { name: $name, returns: ran }
  each:
    - { name: plain, input: /call host__plain }
    - { name: " padded ", input: /call host__padded }
    - { name: fs.read, input: /call host__fs_read_4074bc02 }
    - { name: a__b, input: /call host__a_b_63e5c1c4 }
    - { name: größe, input: /call host__gr_e_d353a267 }
    - { name: 天気, input: /call host__tool_bc79d84d }
    # These two are cut, the first at an underscore.
    - name: { repeat: longer_, times: 10 }
      input: /call host__longer_longer_longer_longer_longer_longer_longer_45d13648
    - name: { repeat: ab_, times: 30 }
      input: /call host__ab_ab_ab_ab_ab_ab_ab_ab_ab_ab_ab_ab_ab_ab_ab_ab_a_8267edb0
  steps:
    - session: { tools: [odd] }
    - send: $input
    - events: permission_request
      is: { length: 1 }
    - result:
      is: { text: ran }

only a clear yes from the handler runs a tool:
  callbacks:
    act: {}
    decide: { returns: $answer }
  each:
    - { answer: true, runs: 1 }
    - { answer: allow_once, runs: 1 }
    - { answer: allow_always, runs: 1 }
    - { answer: false, runs: 0 }
    - { answer: deny, runs: 0 }
    - { answer: "yes", runs: 0 }
  steps:
    - session: { tools: [act], onPermission: decide }
    - say: /call host__act {}
    - calls: act
      is: { length: $runs }

a handler that throws is logged, and denies the call:
  callbacks:
    act: {}
    decide: { throws: oops }
  steps:
    - session: { tools: [act], onPermission: decide }
    - toolResult: /call host__act {}
      is: { status: denied }
    - calls: act
      is: []
    - logged:
      is: { match: oops }

a denial arrives with its reason, or without one that cannot be sent:
  callbacks:
    pay: {}
    decide: { denies: $reason }
  each:
    - { reason: over the budget, told: { match: over the budget } }
    - { reason: { repeat: x, times: 16777216 }, told: { lacks: xxx } }
    - { reason: 5, told: { match: . } }
  steps:
    - session: { tools: [pay], onPermission: decide }
    - toolResult: /call host__pay {}
      is: { status: denied, content: $told }

a subagent's prompts and calls are answered:
  callbacks:
    act: { returns: acted }
    allow: { returns: true }
  steps:
    - session: { subagents: true, tools: [act], onPermission: allow }
    - send: '/call dispatch_subagent {"subagents": [{"agent": "general", "task": "/call host__act {\"n\": 7}"}]}'
    - events: subagent
      is: { has: { event: { type: tool_result, content: acted } } }
    - calls: allow
      is: [{ tool_name: host__act }]
    - calls: allow
      only: python
      is: [{ args: { "n": 7 }, run_id: { match: . } }]

a call that times out is withdrawn while its turn goes on:
  settings: { limits__tool_timeout: 200ms }
  callbacks:
    slow: { capability: read, holds: true }
    act: { returns: acted }
    ponder: { holds: true, returns: false }
  steps:
    - session: { subagents: true, tools: [slow, act], onPermission: ponder }
    - send: >-
        /call dispatch_subagent {"subagents": [
        {"agent": "general", "task": "/call host__slow {}"}, {"agent": "general", "task": "/call host__act {}"}]}
    - withdrawn: slow
    - release: ponder
    - result:
      is: { stopReason: completed }
    - notices:
      is: [{ kind: tool_timeout }]
