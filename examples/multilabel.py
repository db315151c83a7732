"""Tag support tickets from their text: calibrated probabilities, then predictions for macro-F1.

The tickets are generated, so that the script needs no data. Tags come in families, some are
rare, and most words of a ticket say nothing about them.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import PrecisionRecallDisplay, f1_score
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from sk_hh import CoevolutionaryChainKNN

N_TICKETS, N_FAMILIES, N_TAGS, N_WORDS = 2000, 8, 32, 1500


def make_tickets(rng):
    popularity = 0.7 / (1 + np.arange(N_TAGS) // N_FAMILIES) ** 1.5
    in_family = rng.integers(N_FAMILIES, size=(N_TICKETS, 1)) == np.arange(N_TAGS) % N_FAMILIES
    tags = rng.random((N_TICKETS, N_TAGS)) < np.where(in_family, popularity, 0.005)
    tag_word_rates = rng.dirichlet(np.full(N_WORDS, 0.02), N_TAGS)
    background_rates = 1 / np.arange(1, N_WORDS + 1)
    counts = rng.poisson(4 * tags @ tag_word_rates + 4 * background_rates)
    return [" ".join(f"w{word}" for word in np.arange(N_WORDS).repeat(row)) for row in counts], tags


texts, tags = make_tickets(np.random.default_rng(0))
train_texts, test_texts, Y, Y_test = train_test_split(texts, tags, random_state=0)
words = CountVectorizer()
X, X_test = words.fit_transform(train_texts), words.transform(test_texts)  # sparse, and stays so

chain = CoevolutionaryChainKNN(scoring="f1_macro", random_state=0).fit(X, Y)
probabilities = np.array(chain.predict_proba(X_test))[:, :, 1].T
logistic = make_pipeline(TfidfTransformer(), OneVsRestClassifier(LogisticRegression(C=10)))
peer_probabilities = logistic.fit(X, Y).predict_proba(X_test)

figure, (ranking_axes, f1_axes) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for name, scores in {"kNN chain": probabilities, "Logistic regression": peer_probabilities}.items():
    PrecisionRecallDisplay.from_predictions(
        Y_test.ravel(), scores.ravel(), name=name, ax=ranking_axes
    )
ranking_axes.set(
    title="Probabilities, over all tags", xlabel="Recall", ylabel="Precision", aspect="auto"
)

for name, predicted in {
    'scoring="f1_macro"': chain.predict(X_test),
    "Above 0.5": probabilities > 0.5,
}.items():
    tag_scores = f1_score(Y_test, predicted, average=None, zero_division=0)
    f1_axes.scatter(Y.sum(axis=0), tag_scores, label=f"{name} (macro-F1 = {tag_scores.mean():.2f})")
    print(f"{name}: macro-F1 {tag_scores.mean():.3f}")
f1_axes.set(title="The chain's F1 for each tag", xlabel="Training tickets", ylabel="F1")
f1_axes.legend()
figure.savefig("multilabel.png", dpi=120)
