a start whose reply is lost, or that meets a restart, makes one run:
  runs: {}
  steps:
    - dropReply:
    - { startRun: first, as: first }
    - { connections: ~, is: { atLeast: 2 } }
    - runResult:
    - stop: SIGKILL
    - refuse: true
    - { startRun: second, with: { idempotencyKey: order-1 }, background: true, as: starting }
    - refused:
    - start:
    - refuse: false
    - { await: starting, as: second }
    - { startRun: second, with: { idempotencyKey: order-1 }, is: { id: $second.id } }
    - { runResult: ~, is: { text: second } }
    - { allRuns: {}, is: [{ id: $second.id }, { id: $first.id }] }

a stream that is cut again and again misses and repeats nothing:
  runs: {}
  steps:
    - { value: { numbers: 3000 }, as: long }
    - { startRun: $long, as: run }
    - runs: {}
    - getRun: $run.id
    - cutEvery: 40000
    - cut:
    - follow:
    - { records: result, is: { length: 1 } }
    - { connections: ~, is: { atLeast: 4 } }
    - { text: ~, is: $long }

a viewer goes on from the middle of a reply:
  runs: {}
  scripted: true
  steps:
    - startRun: hello
    - follow:
    - { records: token, background: true, as: reading }
    - model: { text: "one ", unfinished: true }
    - { text: ~, eventually: true, is: "one " }
    - goDown:
    - model: { text: "two ", unfinished: true, goesOn: true }
    - refuse: false
    - { text: ~, eventually: true, is: "one two " }
    - goDown:
    - model: { text: three, goesOn: true }
    - refuse: false
    - await: reading
    - { text: ~, is: one two three }

after crashes in a reply, each viewer's text is that of the saved thread:
  runs: {}
  scripted: true
  callbacks:
    act: { returns: acted }
  steps:
    - { startRun: hello, with: { tools: [act] }, as: run }
    - follow:
    - { records: step_restarted, background: true, as: reading }
    - model: { text: "Acting. ", call: host__act }
    - model: { text: A first try, unfinished: true }
    - { text: ~, eventually: true, is: Acting. A first try }
    - stop: SIGKILL
    - start:
    - model: { text: A second, unfinished: true }
    - { text: ~, eventually: true, is: Acting. A second }
    - stop: SIGKILL
    - start:
    - model: { text: Done. }
    - { await: reading, is: [{ index: 2 }, { index: 2 }] }
    - { text: ~, is: Acting. Done. }
    - follow:
    - records:
    - { text: ~, is: Acting. Done. }
    - { calls: act, is: { length: 1 } }
    - connect: {}
    - { contents: $run.state.threadId, is: [hello, "Acting. ", acted, Done.] }

a prompt and a call outlast a crash or a drain, and neither is repeated:
  runs: {}
  callbacks:
    act: { capability: actuator, idempotent: $idempotent, holds: true, returns: acted }
    ponder: { holds: true, returns: true }
  each:
    - { signal: SIGKILL, idempotent: false }
    - { signal: SIGKILL, idempotent: true }
    - { signal: SIGTERM, idempotent: false }
  steps:
    - { startRun: "/call host__act {}", with: { tools: [act], onPermission: ponder } }
    - { runResult: ~, background: true, as: ending }
    - entered: ponder
    - stop: $signal
    - exited:
    - start:
    - release: ponder
    - entered: act
    - stop: $signal
    - exited:
    # The result is ready while no gateway is there.
    - release: act
    - start:
    - { await: ending, is: { text: acted } }
    - { calls: ponder, is: { length: 1 } }
    - { calls: act, is: { length: 1 } }

a wait goes on through a crash:
  runs: {}
  scripted: true
  steps:
    - startRun: hello
    - { runResult: ~, background: true, as: ending }
    - model: { text: lost, unfinished: true }
    - stop: SIGKILL
    - start:
    - model: { text: kept }
    - { await: ending, is: { text: kept } }

a parked run holds no lease, and its handlers wake it:
  runs: {}
  settings: { runs__park_after: 50ms }
  callbacks:
    act: { capability: actuator, holds: true, returns: acted }
    ponder: { holds: true, returns: true }
  steps:
    - { startRun: "/call host__act {}", with: { tools: [act], onPermission: ponder } }
    - { runResult: ~, background: true, as: ending }
    - entered: ponder
    - connect: {}
    # The one lease is that client's.
    - &parked { me: ~, eventually: true, is: { usage: { leases: 1 } } }
    - release: ponder
    - entered: act
    - *parked
    - release: act
    - { await: ending, is: { text: acted } }
    - { calls: ponder, is: { length: 1 } }
    - { calls: act, is: { length: 1 } }

a token that expires is replaced, and without another the run still goes on:
  runs: {}
  settings: { auth__expiry_grace: 100ms }
  callbacks:
    act: { capability: actuator, returns: acted }
  steps:
    - { token: [], as: lasting }
    - { token: [--ttl, 4s], as: short }
    - runs: { token: $short }
    - { startRun: "/call host__act {}", with: { tools: [act], approve: ask }, as: run }
    # The look-up and the stream get the short token. So does the next try, as from a stale cache.
    - runs: { token: $short, uses: 3, refresh: lasting }
    - getRun: $run.id
    - { follow: ~, as: stream }
    - { records: init, background: true, as: reading }
    - { token: [--ttl, 5s], as: last_to_expire }
    - runs: { token: $last_to_expire }
    - getRun: $run.id
    - { runResult: ~, fails: { kind: unauthenticated, code: 401 } }

    - { getRun: $run.id, of: runs, with: { tools: [act] }, as: served }
    - { answer: $served.pending.0.request_id, with: { decision: allow_once } }
    - { runResult: ~, is: { text: acted } }
    - { await: reading, is: { length: 1 } }
    - { text: ~, of: stream, is: acted }

an outage that lasts too long fails the loop, and a tool's result is kept for the next:
  runs: { reconnectTimeout: 0.5 }
  callbacks:
    act: { holds: true, returns: acted }
  steps:
    - { startRun: "/call host__act {}", with: { tools: [act] } }
    - { runResult: ~, background: true, as: first }
    - entered: act
    - goDown:
    - release: act
    - { await: first, fails: { retryable: true } }
    # This gives up after the tool's answer has.
    - { refresh: ~, fails: { retryable: true } }
    - { refresh: ~, fails: { retryable: true } }
    - refuse: false
    - { runResult: ~, is: { text: acted } }
    - { calls: act, is: { length: 1 } }

a silent connection is dropped and opened again:
  runs: { requestTimeout: 1 }
  scripted: true
  steps:
    - startRun: hello
    - follow:
    - { records: ~, background: true, as: reading }
    - model: { text: "one ", unfinished: true }
    - { text: ~, eventually: true, is: "one " }
    - lose: replies
    - model: { text: two, goesOn: true }
    - await: reading
    - { text: ~, is: one two }

after a lost reply an answer is sent again, and a steer is not:
  runs: {}
  callbacks:
    look: { capability: read }
  steps:
    - { startRun: "/call host__look {}", with: { tools: [look] }, as: run }
    - { wait: ~, as: called }
    - dropReply:
    - { steerRun: be brief, fails: { kind: connection_lost } }
    - dropReply:
    - { answer: $called.pending.0.request_id, with: { content: seen }, fails: { kind: not_pending } }
    - runResult:
    - connect: {}
    - { contents: $run.state.threadId, is: ["/call host__look {}", null, seen, be brief, be brief] }
