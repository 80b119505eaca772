# dpgen study --config configs/studies/heart.yaml --data T.csv --schema S.yaml --out DIR
# It suits any table of a few hundred rows. Its results are not private.
study: logistic
epsilons: [1, 6, 20]
real_rows: [25]  # the learner's own, in each split
test_share: 0.25
splits: 8
bart: true       # needs the extra: pip install 'dpgen[bart]'
seed: 0          # for splits and samplers; the releases' noise is secret
train: {method: boosted-gan}
trajectory: {losses: [naive, weighted, effective, beta], repeats: 4, max_rows: 1000}
