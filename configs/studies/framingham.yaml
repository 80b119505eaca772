# dpgen study --config configs/studies/framingham.yaml --data T.csv --schema S.yaml --out DIR
# It suits any table of a few thousand rows. Its results are not private.
study: logistic
epsilons: [0.3, 1, 6]
real_rows: [100]  # the learner's own, in each split
test_share: 0.2
splits: 5
bart: true        # needs the extra: pip install 'dpgen[bart]'
seed: 0           # for splits and samplers; the releases' noise is secret
train: {method: boosted-gan}
trajectory: {losses: [naive, weighted, effective, beta], repeats: 4, max_rows: 3000}
