a thread has its messages' ids, its calls' statuses and its turns' stop reasons:
  callbacks:
    odd: { returns: "ERROR: is only text" }
  steps:
    - session: { tools: [odd] }
      as: chat
    - send: /call host__odd {}
      with: { messageId: first, maxSteps: 1 }
    - result:
      is: { stopReason: error, error: { match: . } }
      as: limited
    - say:
        - type: image_url
          image_url:
            url: data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==
      with: { origin: note }
    - read: $chat.id
      with: { imageData: false }
      is:
        messages:
          - { id: first }
          - { role: assistant }
          - { status: ok, stop_reason: max_steps, error: $limited.error }
          - { origin: note, content: [{ image_url: { url: { match: "^sha256:" } } }] }
          - { stop_reason: completed }

a turn replaces an exchange only once it has an answer:
  callbacks:
    wait: { holds: true }
  steps:
    - session: { tools: [wait] }
      as: chat
    - say: old
    - send: /call host__wait {}
      with: &replacing { history: { keep: 0, expect: 2, backup: true } }
    - entered: wait
    - abort:
    - say: stale
      with: { history: { keep: 0, expect: 4 } }
      fails: { kind: history_changed }
    - contents: $chat.id
      is: [old, old]
    - send: new
      with: *replacing
    - result:
      as: replaced
    - contents: $replaced.backupThreadId
      is: [old, old]
    - read: $chat.id
      is:
        messages:
          - { content: new, earlier_calls: [{ name: host__wait, status: interrupted }] }
          - { content: new }

a change of history can check the count and keep a backup:
  steps:
    - session: {}
    - say: old
    # In Python this is a TypeError, which its own tests cover.
    - setHistory: { messages: &new [{ role: user, content: new }] }
      only: js
      fails: { code: -32602, message: { match: keep } }
    - setHistory: { keep: 0, expect: 0, messages: *new }
      fails: { kind: history_changed }
    - setHistory: { keep: 0, expect: 2, messages: *new, backup: true }
      is: { messages: 1 }
      as: changed
    - contents: $changed.backupThreadId
      is: [old, old]

a thread that is continued keeps the options that are left out:
  callbacks:
    clock: { returns: noon }
  steps:
    - session: { cwd: shop, systemPrompt: Be brief., tools: [clock] }
      as: first
    - say: one
    - connect: {}
    - session: { threadId: $first.id }
    - say: more
    - read: $first.id
      is: &kept { options: { cwd: shop, systemPrompt: Be brief., tools: { length: 1 } } }
    - sent: session/start
      is: [{ match: '^{"threadId":"[^"]+"}$' }]
    - connect: {}
    - resumeSession: $first.id
    - say: more
    - read: $first.id
      is: *kept
    - session: { threadId: $first.id, systemPrompt: Be kind., tools: [] }
    - say: more
    - read: $first.id
      is: { options: { cwd: shop, systemPrompt: Be kind., tools: { lacks: clock } } }

a closed session's thread can be resumed, with new tools:
  callbacks:
    clock: { returns: noon }
  steps:
    - session: { systemPrompt: Be brief. }
      as: first
    - say: hello
    - closeSession:
    - say: again
      fails: { kind: closed }
    - request: session/list
      is: { sessions: [] }
    - resumeSession: $first.id
      with: { tools: [clock] }
    - say: /call host__clock {}
      is: noon
    - read: $first.id
      is: { turns: 2, options: { systemPrompt: Be brief. } }
    - closeSession:
    - request: session/list
      is: { sessions: [] }

threads are listed, renamed and deleted:
  steps:
    - session: { threadId: older }
    - say: older
    - session: { threadId: newer }
    - say: newer
    - rename: older
      with: { title: Renamed }
      is: { title: Renamed }
    - list: {}
      is: { threads: { has: { title: Renamed } } }
    - list: { limit: 1 }
      is: { threads: { length: 1 } }
      as: page
    - list: { cursor: $page.nextCursor }
      is: { threads: [{ threadId: { lacks: $page.threads.0.threadId } }], nextCursor: null }
    - delete: newer
    - read: newer
      fails: { kind: unknown_thread }
    - say: back from the dead
      fails: { kind: closed }

a long thread is read whole:
  steps:
    - session: {}
      as: chat
    - say: hello
    - setHistory:
        keep: 2
        messages:
          - { role: user, content: &a { repeat: a, times: 4300000 } }
          - { role: user, content: &b { repeat: b, times: 4300000 } }
          - { role: assistant, content: end }
      is: { messages: 5 }
    - contents: $chat.id
      is: [hello, hello, *a, *b, end]
    - sent: thread/read
      is: { length: 2 }
    - setHistory: { keep: 1 }
      is: { messages: 1 }
