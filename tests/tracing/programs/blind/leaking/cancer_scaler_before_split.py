"""Compare three classifiers on standardized breast cancer measurements."""

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

df = load_breast_cancer(as_frame=True).frame
X = df.iloc[:, :-1].values
y = df.iloc[:, -1].values

# Feature scaling
sc = StandardScaler()
X = sc.fit_transform(X)  # leak: fitted-on-held-out

X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)

for classifier in [LogisticRegression(), KNeighborsClassifier(), SVC()]:
    classifier.fit(X_train, y_train)
    print(type(classifier).__name__, round(classifier.score(X_test, y_test) * 100, 2), "%")
