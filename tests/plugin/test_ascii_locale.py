def test_an_id_in_another_script_runs_under_an_ascii_locale(project, monkeypatch):
    project.suite(cases=["где-карта"])
    project.promote()
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    ran = project.spawn()
    assert ran.status == 0
    assert "1 unchanged" in ran.text
