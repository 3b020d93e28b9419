rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'sluis_requests_total{instance="a",endpoint="books",class="success"}', values: 0+90x30 }
      - { series: 'sluis_requests_total{instance="a",endpoint="books",class="throttled"}', values: 0+10x30 }
      - { series: 'sluis_requests_total{instance="b",endpoint="books",class="success"}', values: 0+90x30 }
      - { series: 'sluis_requests_total{instance="b",endpoint="books",class="throttled"}', values: 0+10x30 }
      - { series: 'sluis_requests_total{instance="a",endpoint="pay",class="success"}', values: 0+99x30 }
      - { series: 'sluis_requests_total{instance="a",endpoint="pay",class="throttled"}', values: 0+1x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: SluisThrottled
        exp_alerts:
          - exp_labels: { endpoint: books, severity: ticket }
            exp_annotations:
              summary: Over 5% of the responses of books are throttled
              runbook: docs/runbooks.md#rate-limiting
