turns and runs have a cost, which adds up in me:
  settings:
    # A word is a token to the demo, so each costs $0.001 in and $0.002 out.
    models__demo/echo__price: &price "{ input = 1000, output = 2000 }"
    limits__cost_per_day: "1.5"
    limits__cost_per_month: "20"
  steps:
    - me:
      is:
        plans: []
        tenantBudget: null
        limits: { costPerDay: 1.5, costPerMonth: 20 }
        usage: { cost: 0, monthCost: 0, month: { match: '^\d{4}-\d\d$' } }
    - session: {}
    - say: one two three
    - { me: ~, is: { usage: { tokens: 6, inputTokens: 3, cachedTokens: 0, outputTokens: 3, cost: 0.009, monthCost: 0.009 } } }
    - runs: {}
    - { startRun: four five, as: run }
    - { runResult: ~, is: { cost: 0.006, usage: { total_tokens: 4, cost: 0.006 } } }
    - { getRun: $run.id, is: { state: { cost: 0.006 } } }
    - { me: ~, is: { usage: { tokens: 10, cost: 0.015, monthCost: 0.015 } } }

a run costs the tokens that its provider counted, at the model's price:
  scripted: true
  settings: { models__p/m__price: *price }
  runs: {}
  steps:
    - startRun: hello
    - model: { text: hi, usage: { input: 70, output: 20 } }
    - { runResult: ~, is: { cost: 0.11, usage: { prompt_tokens: 70, completion_tokens: 20 } } }

a run on a model with no price has no cost:
  scripted: true
  runs: {}
  steps:
    - startRun: hello
    - model: { text: hi }
    - { runResult: ~, is: { text: hi, cost: null } }

a spent money budget refuses turns and runs, until a plan raises it:
  settings:
    models__demo/echo__price: *price
    limits__cost_per_day: "0.009"
    plans__pro: '{ scope = "pro", cost_per_day = 5 }'
  steps:
    - session: {}
    - send: one two three
    - result:
    - { me: ~, is: { usage: { cost: 0.009 }, limits: { costPerDay: 0.009 } } }
    - send: more
    - { result: ~, fails: { kind: quota_exceeded, message: { match: cost_per_day } } }
    - runs: {}
    - { startRun: more, fails: { kind: quota_exceeded, code: 429 } }
    - { token: [--scope, pro], as: pro }
    - connect: { token: $pro }
    - { me: ~, is: { plans: [pro], usage: { cost: 0.009 }, limits: { costPerDay: 5 } } }
    - session: {}
    - { say: more, is: more }
