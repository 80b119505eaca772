# dpgen study --config configs/studies/pategan-framingham.yaml --data T.csv --schema S.yaml --out DIR
# Learning from PATE-GAN, on a table of a few thousand rows. Its results are not private.
study: logistic
epsilons: [1, 6, 30]
real_rows: [100]
splits: 4
train: {method: pategan}
trajectory: {losses: [naive, weighted, beta], repeats: 3, max_rows: 3000}
