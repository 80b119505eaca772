# dpgen study --config configs/studies/titanic.yaml --data T.csv --schema S.yaml --out DIR
# The four variants of a GAN, with and without privacy. Its results are not private.
study: comparison
epsilons: [2]
repeats: 5
test_share: 0.3
variants:
  dpgan: {method: dpgan, gan: &published {quadratic: 0, rejection: published}}
  dpgan-drs: {method: dpgan-drs, gan: *published}
  pgb: {method: pgb, gan: *published}
  pgb-drs: {method: pgb-drs, gan: *published}
  dpgan without privacy: {method: dpgan, non_private: true}
  dpgan-drs without privacy: {method: dpgan-drs, gan: *published, non_private: true}
  pgb without privacy: {method: pgb, gan: *published, non_private: true}
  pgb-drs without privacy: {method: pgb-drs, gan: *published, non_private: true}
