a turn's output is the value that satisfies its schema:
  each:
    - { schema: { type: object, required: [age] }, input: '{"age": 3}', value: { age: 3 } }
    - { schema: { type: array }, input: "```json\n[1, 2]\n```", value: [1, 2] }
    - { schema: { type: boolean }, input: "false", value: false }
    - { schema: {}, input: "null", value: null }
  steps:
    - session: {}
    - send: $input
      with: { outputSchema: $schema }
    - output:
      is: $value
    - result:
      is: { stopReason: completed, kind: null, output: $value }

a turn with a schema can call tools first:
  callbacks:
    count: { returns: [1, 2, 3] }
  steps:
    - session: { tools: [count] }
    - send: /call host__count {}
      with: { outputSchema: { type: array, items: { type: integer } } }
    - output:
      is: [1, 2, 3]

a turn with no output says why, and its session goes on:
  callbacks:
    wait: { holds: true }
  steps:
    - session: { tools: [wait] }
    - send: not a number
      with: { outputSchema: { type: number } }
    - result:
      is: { stopReason: error, kind: invalid_output, output: null, error: { match: 2 corrections } }
    - output:
      fails: { kind: invalid_output, text: { match: ^not a number } }
    - send: "1"
      with: { outputSchema: { type: text } }
    - output:
      fails: { code: -32602, message: { match: outputSchema/type } }
    - send: /call host__wait {}
      with: { outputSchema: {} }
    - entered: wait
    - abort:
    - output:
      fails: { kind: interrupted }
    - send: "1"
    - output:
      fails: { kind: no_output }

an output survives a takeover:
  steps:
    - session: {}
    - send: "null"
      with: { outputSchema: { type: "null" } }
    - result:
    - takeOver: {}
    - output:
      is: null
