# Forecasts a shop's sales for the next day. The sales are made up.
name: sales
source:
  path: data/sales.csv
  sql: |
    SELECT day, shop, promotion, sold, date_format(day, 'E') AS weekday,
           lag(sold, 7) OVER (PARTITION BY shop ORDER BY day) AS week_ago,
           avg(sold) OVER (PARTITION BY shop ORDER BY day ROWS BETWEEN 7 PRECEDING AND 1 PRECEDING) AS last_week,
           avg(sold) OVER (PARTITION BY shop ORDER BY day ROWS BETWEEN 28 PRECEDING AND 1 PRECEDING) AS last_month
    FROM source
label: sold
task: regression
features: [shop, promotion, weekday, week_ago, last_week, last_month]
missing: drop          # A shop's first week has no week before it.
split:
  time: day            # The newest days are held out.
baseline: week_ago     # The model must beat "the same as a week ago".
refit: true            # The model that ships has trained on the newest days too.

models:
  - name: table
    build: tabular

train:
  epochs: 12
