from django.db import models


class Order(models.Model):
    item = models.CharField(max_length=100)
    quantity = models.PositiveSmallIntegerField(default=1)
    packed = models.BooleanField(default=False)
    job_token = models.CharField(max_length=100, editable=False)
