"""`loc` includes its end, so one row is on both sides."""

from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

data = load_diabetes(as_frame=True).frame
train, test = data.loc[:350], data.loc[350:]
model = Ridge().fit(train.drop(columns="target"), train["target"])
print(
    r2_score(test["target"], model.predict(test.drop(columns="target")))
)  # leak: scored-on-fit-rows
