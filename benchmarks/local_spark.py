"""A Spark cluster of separate executor processes, on loopback."""

import os
import sys
from pathlib import Path
from typing import Any


def start(folder: Path, memory_mb: int = 1024) -> Any:
    import pyspark
    from pyspark.sql import SparkSession

    home = Path(pyspark.__file__).parent
    scala = next(home.glob("jars/scala-library-*.jar")).name.split("-")[2].rsplit(".", 2)[0]
    os.environ |= {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": scala, "SPARK_LOCAL_IP": "127.0.0.1"}
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_DIRS": str(folder)}
    settings = {
        "spark.master": f"local-cluster[2,1,{memory_mb}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": f"{memory_mb}m",
        "spark.driver.maxResultSize": "0",
        "spark.executor.memory": f"{memory_mb}m",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.warehouse.dir": str(folder),
    }
    return SparkSession.builder.config(map=settings).getOrCreate()
