a turn streams its events and sums them up:
  steps:
    - session: {}
      is: { model: demo/echo }
    - send: one two three
    - until: step
    - events: token
      is: [{ text: "one " }, { text: "two " }, { text: three }]
    - result:
      is:
        stopReason: completed
        error: null
        text: one two three
        usage: { prompt_tokens: 3, completion_tokens: 3, total_tokens: 6 }
    - send: again
    - events:
      is: { match: '^\[{"type":"step".*{"type":"done"[^\[]*\]$' }
    - me:
      is: { subject: ada }

text that was cut inside an emoji is sent, and saved:
  steps:
    - session: { systemPrompt: "\ud83d" }
      as: chat
    - say: "\ud83d\ude00 trip \ud83d"
      is: "😀 trip \ufffd"
    - rename: $chat.id
      with: { title: "\ude00 trip" }
      is: { title: "\ufffd trip" }

an abort withdraws the open call or prompt, and frees the session:
  callbacks:
    wait: { capability: read, holds: true }
    act: {}
    ponder: { holds: true }
  each:
    - { input: "/call host__wait {}", open: wait }
    - { input: "/call host__act {}", open: ponder }
  steps:
    - session: { tools: [wait, act], onPermission: ponder }
    - send: $input
      as: first
    - entered: $open
    - abort:
    - result:
      is: { stopReason: interrupted }
    - withdrawn: $open
    # Aborting an ended turn must not stop the next one.
    - send: next
    - abort:
      of: first
    - result:
      is: { stopReason: completed, text: next }

a running turn can be steered, and refuses a second one:
  callbacks:
    wait: { holds: true, returns: done }
  steps:
    - session: { tools: [wait] }
    - send: /call host__wait {}
    - until: tool_request
    - say: too soon
      fails: { code: -32001, retryable: true }
    - steer: go left
    - release: wait
    - result:
      is: { stopReason: completed, text: { match: go left } }
    - steer: too late
      fails: { kind: { js: closed, python: turn_ended } }

closing fails what is pending, and ends the lease:
  callbacks:
    wait: { holds: true }
  steps:
    - session: { tools: [wait] }
    - send: /call host__wait {}
    - entered: wait
    - connect: {}
    - me:
      is: { usage: { leases: 2, sessions: 1 } }
    - close:
      of: client
    - withdrawn: wait
    - result:
      fails: { kind: closed }
    - events:
      fails: { kind: closed }
    - list: {}
      of: client
      fails: { kind: closed }
    - statuses:
      of: client
      only: js
      is: [connected, closed]
    - me:
      eventually: true
      is: { usage: { leases: 1, sessions: 0 } }

refusals carry their code and kind:
  steps:
    - session: { builtins: true }
      fails: { code: -32010, kind: forbidden, retryable: false }
    - resumeSession: missing
      fails: { code: -32602, kind: { js: null, python: unknown_thread }, retryable: false }
    - session: {}
    - say: { repeat: x, times: 16777216 }
      fails: { code: null, kind: too_large, retryable: false }
    - connect: { token: nonsense }
      fails: { code: { js: -32010, python: 401 }, kind: unauthenticated, retryable: false }
    - connect: { profile: missing }
      fails: { code: { js: -32010, python: 403 }, kind: forbidden, retryable: false }

settings are saved with the thread, where the profile allows them:
  settings: { profiles__default__client_settings: "true" }
  each:
    - wanted: { temperature: 0.5, topP: 0.9, maxTokens: 100, reasoningEffort: low }
  steps:
    - session: { settings: $wanted }
      as: chat
    - say: hello
    - read: $chat.id
      is: { options: { settings: $wanted } }
    - session: { settings: { temperature: 3 } }
      fails: { code: -32602, message: { match: temperature } }

settings are refused by default:
  steps:
    - session: { settings: { temperature: 0.5 } }
      fails: { kind: forbidden }

a PDF can be part of a question or of a tool's result:
  callbacks:
    fetch: { parts: [$pdf] }
  each:
    - pdf: { type: file, file: { filename: a.pdf, file_data: "data:application/pdf;base64,JVBERi0xLjQK" } }
  steps:
    - session: { tools: [fetch] }
      as: chat
    - say: [{ type: text, text: "/call host__fetch {}" }, $pdf]
    - read: $chat.id
      is: { messages: [{ content: { has: $pdf } }, {}, { content: { has: $pdf } }, {}] }
