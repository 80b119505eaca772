# dpgen study --config configs/studies/public-areas.yaml --data T.csv --schema S.yaml --out DIR
# On acs: five areas are public, and the other fifteen private. Its results are not private.
study: comparison
epsilons: [0.1, 0.3, 1]
repeats: 2
test_share: 0
public: {column: PUMA, values: [01-01301, 06-07502, 17-03529, 30-00600, 36-03710]}
variants:
  pmw-pub: {method: pmw-pub, public: true}
  boosted-gan with public rows: {method: boosted-gan, public: true}
  boosted-gan: {method: boosted-gan}
