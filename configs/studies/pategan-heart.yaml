# dpgen study --config configs/studies/pategan-heart.yaml --data T.csv --schema S.yaml --out DIR
# Learning from PATE-GAN, on a table of a few hundred rows. Its results are not private.
study: logistic
epsilons: [1, 6, 30]
real_rows: [25]
splits: 6
test_share: 0.25
train: {method: pategan}
trajectory: {losses: [naive, weighted, beta], repeats: 3, max_rows: 1000}
