# A study: does a sender that names the letters generalise better to unseen pairs? Run letters-first first.
base: sqoop-questions
changes:
  placement.threads: 1
  rounds: 800
  batch: 64
  game.rhs_per_lhs: 4
  message: {vocabulary: 16, length: 64}
  agents:
    sender: linear
    eye: {kind: conv, options: {filter_size: 8}}
    learning_rate: {start: 0.003, end: 0.0003, rounds: 800}
  community.groups:
    speakers: {senders: 1}
    listeners: {receivers: 1}
  survey: {every: 800, agents: 0}
conditions:
  new sender: {}
  # A low rate preserves the language of the first game.
  referential game first:
    community.groups.speakers: &first
      source: studies/letters-first/runs/referential-24150534/seed-0
      may_know_held_out: true
      agents: {learning_rate: 0.0001}
  part game first:
    community.groups.speakers: {<<: *first, source: studies/letters-first/runs/parts-d887db09/seed-0}
seeds: [0, 1, 2]
converged_at: 0.9
