import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.linalg import Vectors
from sklearn.metrics import log_loss
from truth import planted, rmse

import fmkit
from benchmarks import local_spark
from fmkit.spark import SparkFMClassifier, SparkFMModel, SparkFMRegressor, survey, training

pytestmark = [
    pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java 17, and there is no java on the PATH"),
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support"),
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    session = local_spark.start(tmp_path_factory.mktemp("spark"))
    yield session
    session.stop()


def clicks(rows, seed=0):
    rng, truth = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(70, 2))
    user, ad, price = rng.integers(40, size=rows), rng.integers(30, size=rows), rng.normal(1e5, 1, rows)
    scores = 1.5 * (truth[user] * truth[40 + ad]).sum(axis=1) + price - 1e5
    label = np.where(rng.logistic(size=rows) < scores, "yes", "no")
    return pa.table({"user.id": 2**60 + user, "ad": [f"é{each}" for each in ad], "price": price, "label": label})


def test_raw_columns_sorted_by_label_train_as_well_as_on_one_machine(spark, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 3000)
    train, test = clicks(12_000), clicks(4000, 1)
    train = pa.concat_tables([train, train.slice(0, 1).set_column(1, "ad", pa.array(["rare"]))])
    frame = spark.createDataFrame(train).selectExpr("*", "floor(2 * price) band").repartition(4, "label", "band")
    frame = frame.drop("band").cache()
    model = SparkFMClassifier(rank=4, max_iter=25, random_state=0).fit(frame)
    single = fmkit.FMClassifier(rank=4, solver="adagrad", random_state=0).fit(train, "label")
    losses = [log_loss(test["label"].to_numpy(), each.predict_proba(test)) for each in (model.local(), single)]
    assert losses[0] < 1.02 * losses[1]
    assert len(model.local().embeddings("user.id")) == 40
    assert "rare" in model.local().embeddings("ad")["ad"].to_pylist()

    rows = model.transform(spark.createDataFrame(test.slice(0, 300))).collect()
    np.testing.assert_array_equal([row.probability for row in rows], model.local().predict_proba(test.slice(0, 300)))
    assert [row.prediction for row in rows] == model.local().predict(test.slice(0, 300)).tolist()


def test_a_recipe_that_only_suits_the_sample_loses_on_all_rows(spark, monkeypatch):
    """The third recipe's penalty does not fade with the rows, and costs about 3% on these."""
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 3000)
    monkeypatch.setattr(training, "survey", lambda *given: replace(survey.survey(*given), recipe=2))
    frame = spark.createDataFrame(clicks(12_000)).repartition(2, "price")
    assert SparkFMClassifier(rank=4, random_state=0).fit(frame).local()._fit.recipe == 0


def test_vectors_and_weights_in_a_saved_pipeline(spark, tmp_path):
    X, y, scores = planted(3000)
    vectors = [
        Vectors.dense(x) if row % 2 else Vectors.sparse(55, np.flatnonzero(x), [1, 1])
        for row, x in enumerate(X.toarray())
    ]
    spoilt = np.arange(3000) % 10 == 0
    rows = zip(vectors, np.where(spoilt, 50, y).tolist(), (~spoilt * 2.0).tolist(), strict=True)
    frame = spark.createDataFrame(rows, ["x", "y", "w"]).coalesce(2)
    estimator = SparkFMRegressor(
        featuresCols=["x"], labelCol="y", weightCol="w", max_iter=12, predictionCol="p", random_state=0
    )
    Pipeline(stages=[estimator]).save(str(tmp_path / "plan"))
    Pipeline.load(str(tmp_path / "plan")).fit(frame).save(str(tmp_path / "model"))
    model = PipelineModel.load(str(tmp_path / "model"))
    predicted = [row.p for row in model.transform(frame).collect()]
    np.testing.assert_array_equal(predicted, model.stages[0].local().predict(X))
    assert rmse(predicted, scores) < 0.2 * y.std()


def test_tasks_that_fail_once_change_nothing(spark, monkeypatch, tmp_path):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 1000)
    frame = spark.createDataFrame(clicks(3000).rename_columns({"user.id": "user"})).repartition(4).cache()
    estimator = SparkFMClassifier(rank=4, max_iter=3, random_state=0)
    expected = estimator.fit(frame).local()

    def fail_once(kind):
        task = TaskContext.get()
        if task.attemptNumber() == 0 and task.partitionId() == 0:
            (tmp_path / kind).touch()
            raise OSError("planned failure")

    def reversed_rows(batches):
        fail_once("reading")
        yield from (batch.take(np.arange(batch.num_rows)[::-1]) for batch in batches)

    def failing(items):
        yield from items
        fail_once("training")

    exchange = training._exchange
    monkeypatch.setattr(training, "_exchange", lambda shares, start: exchange(shares.mapPartitions(failing), start))
    model = estimator.fit(frame.mapInArrow(reversed_rows, frame.schema)).local()
    assert {each.name for each in tmp_path.iterdir()} == {"reading", "training"}
    np.testing.assert_array_equal(model.factors_, expected.factors_)


def test_any_model_scores_a_dataframe(spark):
    table = (
        clicks(500).to_pandas().assign(label=lambda rows: (rows.label == "yes") * 1).rename(columns={"user.id": "user"})
    )
    frame = spark.createDataFrame(pa.Table.from_pandas(table))
    posterior = fmkit.FMClassifier(max_iter=20, random_state=0).fit(table, "label")
    auc = BinaryClassificationEvaluator(numBins=0).evaluate(SparkFMModel(posterior).transform(frame))
    scores = posterior.decision_function(table)
    assert auc == pytest.approx((scores[table.label == 1][:, None] > scores[table.label == 0]).mean())

    recommender = fmkit.FMRecommender(item="ad", rank=4, random_state=0).fit(table[["user", "ad"]])
    model = SparkFMModel(recommender)
    np.testing.assert_array_equal(
        [row.prediction for row in model.transform(frame).collect()], recommender.predict(table)
    )
    lists = pd.DataFrame([row.asDict() for row in model.recommend(frame.limit(20), 3).collect()])
    assert lists.to_dict("list") == recommender.recommend(table.user[:20], 3).drop(columns="query").to_dict("list")


def test_bad_input_is_named(spark):
    frame = spark.createDataFrame([(1, 1.0), (2, None)], "user long, label double")
    with pytest.raises(ValueError, match="1 rows have a label 'label' that is null"):
        SparkFMRegressor().fit(frame)
    with pytest.raises(ValueError, match="no column 'item'"):
        SparkFMRegressor(featuresCols=["item"]).fit(frame)
    with pytest.raises(TypeError, match="max_iter"):
        SparkFMRegressor(maxIter=3)
    odd = spark.sql("select map(1, 2) m, 1.0d label, double('nan') nan, -1 w, 'mine' Prediction, 1 user")
    for settings, message in [
        ({"featuresCols": ["m"]}, "'m' is a map"),
        ({"featuresCols": ["user"], "labelCol": "nan"}, "label 'nan' that is null, NaN"),
        ({"featuresCols": ["user"], "weightCol": "w"}, "weight 'w'"),
    ]:
        with pytest.raises(ValueError, match=message):
            SparkFMRegressor(**settings).fit(odd)
    with pytest.raises(ValueError, match="column 'Prediction' already"):
        SparkFMModel(fmkit.FMRegressor(max_iter=2).fit({"user": [1, 2]}, [0, 1])).transform(odd)
    with pytest.raises(TypeError, match="takes a fitted model"):
        SparkFMModel("model.fm")


def test_times_mean_the_same_on_both_sides_in_any_session_zone(spark):
    clock = pd.Series(pd.date_range("2024-01-01", periods=600, freq="h"))
    rows = pd.DataFrame({"when": clock, "label": clock.dt.hour.between(9, 16) * 1.0})
    zoned = rows.assign(when=clock.dt.tz_localize("America/New_York"))
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        frame = spark.createDataFrame(rows)
        for table in (rows, zoned):
            local = fmkit.FMRegressor(max_iter=20, random_state=0).fit(table, "label")
            scored = SparkFMModel(local).transform(frame).select("prediction").collect()
            np.testing.assert_array_equal(np.ravel(scored), local.predict(table))
        model = SparkFMRegressor(max_iter=4, random_state=0).fit(frame)
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert rmse(model.local().predict(rows), rows.label) < 0.2


def test_decimal_labels_numpy_settings_and_odd_output_names(spark, tmp_path):
    frame = spark.sql("select id % 4 user, cast(id % 2 as decimal(3, 0)) y from range(80)")
    estimator = SparkFMClassifier(rank=np.int64(2), max_iter=3, probabilityCol="", random_state=0).setLabelCol("y")
    estimator.save(str(tmp_path / "plan"))
    estimator.fit(frame).setPredictionCol("a.b").save(str(tmp_path / "model"))
    scored = SparkFMModel.load(str(tmp_path / "model")).transform(frame)
    assert scored.columns == ["user", "y", "a.b", "rawPrediction"]
    assert [row["a.b"] for row in scored.collect()] == [0.0, 1.0] * 40
