# Will the buyer send it back? The review's words tell most, and the price and the shop add to them. The rows are made up.
name: returns
source:
  path: data/reviews.csv
label: returned
task: classification

# With no `features`, review is found to be text, price a number and shop a category, and `tabular` takes all three.
# To cut the text as a pretrained model does:
# features:
#   review: {kind: text, tokenizer: sentence-transformers/all-MiniLM-L6-v2}
#   price: number
#   shop: category

train:
  epochs: 10
