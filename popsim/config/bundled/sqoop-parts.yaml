# The receiver picks a crop of the sender's picture among crops of others, so messages name the 3 letters.
rounds: 2000
batch: 32
world: {kind: sqoop, letters: 3}
game: {kind: referential, candidates: batch, target: same, score: cosine, temperature: 0.06}
views:
  receiver: {crop: 16, centre: foreground, count: 6}
message: {vocabulary: 16, length: 64}
channel: {kind: gumbel, temperature: 1.2, entropy_bonus: 0.05}
agents:
  sender: linear
  receiver: mlp
  eye: {kind: conv-invariant}
  hidden: 128
  learning_rate: {start: 0.01, end: 0.001, rounds: 2000}
  weight_decay: 0
community: {senders: 1, receivers: 1}
survey: {every: 1000, items: 1000}
