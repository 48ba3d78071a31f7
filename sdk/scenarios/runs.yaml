a run is started, found by its id, and followed from its start:
  runs: {}
  steps:
    - startRun: one two three
      with: { metadata: { order: A1 } }
      as: first
      is: { id: { match: ^run_ }, state: { metadata: { order: A1 } } }
    - { runResult: ~, is: { text: one two three, usage: { total_tokens: { atLeast: 1 } } } }
    - { getRun: $first.id, is: { state: { status: completed, result: one two three } } }
    - follow:
    - { readUntil: init, is: { session_id: $first.state.threadId } }
    # A second loop goes on where the first one stopped.
    - { records: init, is: [] }
    - { text: ~, is: one two three }
    - { records: ~, is: [] }
    - { startRun: four, with: { threadId: $first.state.threadId } }
    - runResult:
    - connect: {}
    - { contents: $first.state.threadId, is: [one two three, one two three, four, four] }

an ephemeral run can be served, and has no thread:
  runs: {}
  callbacks:
    clock: { returns: noon }
  steps:
    - startRun: /call host__clock {}
      with: { ephemeral: true, tools: [clock] }
      is: { id: { match: ^eph_ }, state: { threadId: null } }
    - follow:
    - records:
    - { text: ~, is: noon }

a run's output is the value that satisfies its schema:
  runs: {}
  each:
    - { schema: { type: object, required: [age] }, input: '{"age": 3}', value: { age: 3 } }
    - { schema: {}, input: "null", value: null }
  steps:
    - { startRun: $input, with: { outputSchema: $schema }, as: run }
    - { runOutput: ~, is: $value }
    - { getRun: $run.id, with: { outputSchema: $schema } }
    - { runOutput: ~, is: $value }

a run that did not complete says why:
  runs: {}
  callbacks:
    wait: { capability: read, holds: true }
  steps:
    - { startRun: not a number, with: { outputSchema: { type: number } } }
    - { runResult: ~, fails: { kind: invalid_output, run: { status: failed }, message: { match: 2 corrections } } }
    - { runOutput: ~, fails: { kind: invalid_output, text: { match: . } } }
    - startRun: plain
    - { runOutput: ~, fails: { kind: no_output } }

    - { startRun: "/call host__wait {}", with: { tools: [wait] } }
    - { runResult: ~, background: true, as: ending }
    - entered: wait
    - { cancel: ~, is: { status: cancelled } }
    - withdrawn: wait
    - { await: ending, fails: { kind: cancelled, run: { status: cancelled } } }
    - { cancel: ~, is: { status: cancelled } }
    - { steerRun: too late, fails: { kind: run_ended, code: 409 } }

runs are listed by page, and the inbox has those that wait:
  runs: {}
  callbacks: &acting
    act: { capability: actuator, returns: acted }
  steps:
    - { startRun: "/call host__act {}", with: { tools: [act], approve: ask }, as: a }
    - wait:
    - { startRun: done, as: b }
    - wait:
    - { startRun: "/call host__act {}", with: { tools: [act], approve: ask }, as: c }
    - wait:
    - { listRuns: { limit: 2 }, as: page, is: { runs: [{ id: $c.id }, { id: $b.id }] } }
    - { listRuns: { limit: 2, cursor: $page.nextCursor }, is: { runs: [{ id: $a.id }], nextCursor: null } }
    - { allRuns: { limit: 1 }, is: [{ id: $c.id }, { id: $b.id }, { id: $a.id }] }
    - { allRuns: { threadId: $b.state.threadId }, is: [{ id: $b.id }] }
    - { allRuns: { status: failed }, is: [] }
    - inbox: { limit: 1 }
      is: [{ id: $c.id, pending: [{ type: permission_request, tool_name: host__act }] }, { id: $a.id }]
    - { listRuns: { cursor: "no & such" }, fails: { code: 400, message: { match: cursor } } }

prompts and calls are answered by hand, and the first answer wins:
  runs: {}
  callbacks: *acting
  steps:
    - { startRun: '/call host__act {"n": 1}', with: { tools: [act], approve: ask } }
    - { wait: ~, as: asked, is: { status: waiting } }
    - { answer: nobody-asked, with: { decision: allow_once }, fails: { code: 400 } }
    - { answer: $asked.pending.0.request_id, with: { decision: allow_once } }
    - { answer: $asked.pending.0.request_id, with: { decision: deny }, fails: { kind: not_pending, code: 409 } }
    - { wait: ~, as: called, is: { pending: [{ type: tool_request, args: { "n": 1 } }] } }
    - { answer: $called.pending.0.request_id, with: { content: by hand, isError: true } }
    - { runResult: ~, is: { text: { match: by hand } } }
    - follow:
    - { records: tool_result, is: [{ is_error: true }] }

    - { startRun: "/call host__act {}", with: { tools: [act], approve: ask } }
    - { wait: ~, as: asked }
    - { answer: $asked.pending.0.request_id, with: { decision: deny, reason: not today } }
    - { runResult: ~, is: { text: { match: not today } } }
    - { calls: act, is: [] }

a wait ends at its timeout, and a steer reaches the model:
  runs: {}
  scripted: true
  callbacks:
    look: { capability: read, holds: true, returns: seen }
  steps:
    - { startRun: hello, with: { tools: [look] }, as: run }
    - { wait: 0.2, is: { status: running } }
    - { wait: 0, is: { status: running } }
    - { runResult: ~, background: true, as: ending }
    - model: { text: "Looking. ", call: host__look }
    - entered: look
    - steerRun: be brief
    - release: look
    - model: { text: Done }
    - { await: ending, is: { text: Done } }
    - connect: {}
    - { contents: $run.state.threadId, is: [hello, "Looking. ", seen, be brief, Done] }

a refusal is not tried again:
  runs: {}
  settings: { limits__open_runs: "2" }
  callbacks: *acting
  steps:
    - { getRun: run_00000000000000000000000000000000, fails: { kind: unknown_run, code: 404 } }
    - { getRun: "../me?x", fails: { code: 404 } }
    - { startRun: hi, with: { profile: none }, fails: { kind: forbidden } }
    - { startRun: "/call host__act {}", with: { tools: [act], approve: ask }, as: first }
    - wait:
    - { startRun: hi, with: { threadId: $first.state.threadId }, fails: { kind: busy, code: 409 } }
    - { startRun: next, with: { threadId: $first.state.threadId, onBusy: enqueue }, is: { state: { status: queued } } }
    - { startRun: one too many, fails: { kind: quota_exceeded, code: 429 } }
    - { cancel: ~, of: first }
    - { runResult: ~, is: { text: next } }
    - runs: { token: forged }
    - { listRuns: {}, fails: { kind: unauthenticated, code: 401 } }

schedules are made, listed, paused, resumed and deleted:
  runs: {}
  settings: { profiles__default__schedules: "true" }
  steps:
    - createSchedule: 0 9 * * MON-FRI
      with: { input: Sum up the news, timeZone: Europe/Paris, metadata: { job: news }, outputSchema: { type: string } }
      as: news
      is:
        timeZone: Europe/Paris
        paused: false
        nextAt: { atLeast: 1 }
        run: { input: Sum up the news, metadata: { job: news }, outputSchema: { type: string } }
    - { createSchedule: 0 0 1 1 *, with: { input: Happy new year }, as: yearly, is: { timeZone: UTC } }
    - { createSchedule: every day, with: { input: hi }, fails: { code: 400, message: { match: cron } } }
    - { listSchedules: { limit: 1 }, as: page, is: { schedules: [{ scheduleId: $yearly.scheduleId }] } }
    - { listSchedules: { cursor: $page.nextCursor }, is: { schedules: [{ scheduleId: $news.scheduleId }], nextCursor: null } }
    - { pauseSchedule: $news.scheduleId, is: { paused: true, nextAt: null } }
    - { getSchedule: $news.scheduleId, is: { paused: true } }
    - { resumeSchedule: $news.scheduleId, is: { paused: false, nextAt: { atLeast: 1 } } }
    - deleteSchedule: $news.scheduleId
    - { getSchedule: $news.scheduleId, fails: { kind: unknown_schedule, code: 404 } }

    # A second try could make two.
    - dropReply:
    - { createSchedule: 0 0 1 1 *, with: { input: once }, fails: { kind: connection_lost } }
    - { listSchedules: {}, is: { schedules: [{ run: { input: once } }, { scheduleId: $yearly.scheduleId }] } }
