from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="Order",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("item", models.CharField(max_length=100)),
                ("quantity", models.PositiveSmallIntegerField(default=1)),
                ("packed", models.BooleanField(default=False)),
                ("job_token", models.CharField(editable=False, max_length=100)),
            ],
        ),
    )
