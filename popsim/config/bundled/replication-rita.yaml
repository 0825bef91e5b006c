# A study: Rita et al. (2022) in small. Do larger communities gain structure only if learning speeds differ?
base:
  rounds: 12000
  batch: 64
  log_every: 100
  store_every: 100
  world: {values: [4, 4, 4, 4]}
  game: {kind: reconstruction, reduction: sum}
  message: {vocabulary: 20, length: 4}
  channel: {kind: reinforce, baseline: batch, entropy_bonus: {start: 0.4, end: 0.1, rounds: 10000}}
  agents:
    sender_options: {layer_norm: true}
    hidden: 32
    embedding: 8
    learning_rate: 0.005
    receiver_learning_rate: 0.02
    weight_decay: 0
  community: {replicates: 8}
  survey: {every: 1250, agents: 0}
  placement: {threads: 1}
conditions:
  2 equal: {community: {senders: 2, receivers: 2}}
  8 equal: {community: {senders: 8, receivers: 8, replicates: 4}}
  2 unequal: {community: {senders: 2, receivers: 2, learning_speed: {median: 0.37, sigma: 1}}}
  8 unequal: {community: {senders: 8, receivers: 8, replicates: 4, learning_speed: {median: 0.37, sigma: 1}}}
seeds: [0]
