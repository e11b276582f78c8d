"""What Airflow has in place of the command line's flags and commands: forms, DAGs and environment variables."""

from shardline.wording import Words


def words_of_dags(dataset: str) -> Words:
    ingest, publish = f"{dataset}_ingest", f"{dataset}_publish"
    return {
        "accept": f'trigger {ingest} with {{}} in "Accept anomalies"',
        "accepted": '"Accept anomalies"',
        "allow_shrink": '"Allow shrinking"',
        "beam_option": "`runner.options.{}`",
        "catalog": "SHARDLINE_CATALOG",
        "catalog_or_variable": "SHARDLINE_CATALOG",
        "end": '"Last date"',
        "ingest": f"trigger {ingest}",
        "ingest_or_run": f"trigger {ingest} first",
        "publish_allowing_shrink": f'trigger {publish} with "Allow shrinking" ticked',
        "quarantine": "the Release tab has them, on each partition's page",
        "rebuild": f"a run of {ingest} with its dates",
        "refit": f'trigger {publish} with "Refit" ticked',
        "reset_vocabulary": f'trigger {publish} with "Reset vocabularies" ticked',
        "root": "SHARDLINE_ROOT",
        "root_value": "SHARDLINE_ROOT={}",
        "run": f"trigger {ingest}",
        "runner": "`runner.name`",
        "start": '"First date"',
        "verbose": "SHARDLINE_VERBOSE=1",
    }
